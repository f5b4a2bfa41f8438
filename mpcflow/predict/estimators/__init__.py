"""The statistical methods that rules rest on."""
