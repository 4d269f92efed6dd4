"""The methods of str, on views of UTF-8. A "place" counts bytes, and an "index" characters."""
