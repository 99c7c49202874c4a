"""The libcst layer. Rules describe edits as data; only `fix` loads the modules that apply them."""
