//! Passwords from the environment or a file.
