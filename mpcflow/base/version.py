"""The release number, which the client and its workers must share."""

VERSION = "0.1.0"
