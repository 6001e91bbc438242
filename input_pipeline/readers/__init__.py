"""One reader per label format; each gives `Example`s."""
