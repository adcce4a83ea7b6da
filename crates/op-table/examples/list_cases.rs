//! Prints each case that has a twin in PyTorch as a line of JSON, for `tools/make_op_fixtures.py`.

use serde_json::json;

fn main() {
    for (table, cases) in plimsoll_op_table::TABLES {
        for case in cases.iter().filter(|case| case.pytorch.is_some()) {
            let line = json!([table, case.name, case.shapes, case.pytorch]);
            println!("{line}");
        }
    }
}
