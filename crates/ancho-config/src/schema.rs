//! The JSON Schema of a policy file, for editors.

use serde_json::{Map, Value, json};

use crate::keys::{KEYS, Shape, Table};

/// The JSON Schema of a TOML policy.
pub fn schema() -> String {
    let mut schema = of_table(Table::Top);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "ancho policy".into();
    format!("{schema:#}\n")
}

fn of_table(table: Table) -> Value {
    let keys = KEYS.iter().filter(|key| key.tables.contains(&table));
    let properties = keys.map(|key| {
        let mut property = of_shape(key.shape);
        property["description"] = key.about.into();
        (key.name.to_owned(), property)
    });
    let properties: Map<_, _> = properties.collect();
    json!({"type": "object", "additionalProperties": false, "properties": properties})
}

fn of_shape(shape: Shape) -> Value {
    match shape {
        Shape::Text => json!({"type": "string"}),
        Shape::Amount => json!({"type": ["string", "number"]}),
        Shape::Switch => json!({"type": "boolean"}),
        Shape::Choice(choices) => json!({"enum": choices}),
        Shape::List(item) => {
            json!({"anyOf": [{"type": "array", "items": of_shape(*item)}, of_shape(*item)]})
        }
        Shape::Table(table) => of_table(table),
    }
}
