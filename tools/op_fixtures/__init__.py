"""The PyTorch twins of the tables in crates/plimsoll/src/bin/plimsoll/op_table."""
