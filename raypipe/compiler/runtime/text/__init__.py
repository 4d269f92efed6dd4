"""The methods and operators of str, on views of UTF-8. A "place" counts bytes, an "index" characters."""
