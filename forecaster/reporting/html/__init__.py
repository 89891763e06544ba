"""Offline HTML pages and notebook views."""
