"""What goes over the wire. Light to import: the Python client uses these types too."""
