//! Changing a running cluster.
