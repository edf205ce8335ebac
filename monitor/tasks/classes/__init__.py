"""One of several classes, in order or not. Labels are class numbers."""
