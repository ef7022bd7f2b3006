//! Records as bytes: CSV, JSON and JSON Lines.
