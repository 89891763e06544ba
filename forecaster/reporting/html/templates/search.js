// Text search that ignores case and accents.

// Unicode does not decompose these letters into a base letter and an accent.
const LETTER_REPLACEMENTS = {
  ł: "l",
  ø: "o",
  đ: "d",
  ð: "d",
  ħ: "h",
  ŧ: "t",
  ı: "i",
  ß: "ss",
  æ: "ae",
  œ: "oe",
  þ: "th",
  ς: "σ",
};

function normalizeSearchText(text) {
  return text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{M}/gu, "")
    .replace(/\P{ASCII}/gu, (letter) => LETTER_REPLACEMENTS[letter] ?? letter)
    .trim();
}

/** Returns a predicate for normalized texts that contain every word of `query`. */
function createSearchMatcher(query) {
  const words = normalizeSearchText(query).split(/\s+/);
  return (text) => words.every((word) => text.includes(word));
}
