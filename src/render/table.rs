//! Renders tables as text, Markdown or CSV, and escapes text from the cluster for each format.

use super::text::{DIM, apply_style};
use crate::model::text::to_printable;
use anstyle::Style;
use std::fmt::Display;

pub struct Cell(Style, String);

pub fn styled_cell(style: Style, text: impl ToString) -> Cell {
    Cell(style, text.to_string())
}

pub fn cell(text: impl ToString) -> Cell {
    styled_cell(Style::new(), text)
}

pub fn cell_or_dash(value: Option<impl ToString>) -> Cell {
    value.map_or_else(|| cell("-"), cell)
}

/// Text from the cluster must not become a link, a tag, a mention or a new cell.
pub fn escape_markdown(text: impl Display) -> String {
    let mut escaped = String::new();
    for c in to_printable(&text.to_string()).chars() {
        if "\\`*_[]<>|&#~$@".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// Prevents CSV formula injection, also after `;`, which spreadsheets in some locales treat as a separator.
fn escape_formulas(text: &str) -> String {
    let escape = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    to_printable(text).split(';').map(escape).collect::<Vec<_>>().join(";")
}

/// The first row is the header.
pub struct Table(Vec<Vec<Cell>>);

impl Table {
    pub fn new<R: Into<Vec<Cell>>>(header: &[&str], rows: impl IntoIterator<Item = R>) -> Self {
        let header = header.iter().map(|name| styled_cell(DIM, name)).collect();
        Self([header].into_iter().chain(rows.into_iter().map(Into::into)).collect())
    }

    /// Adds the column if any row has a value for it.
    pub fn with_first_column<'a>(mut self, header: &str, values: impl Iterator<Item = Option<&'a str>>) -> Self {
        let values: Vec<_> = values.collect();
        if values.iter().any(Option::is_some) {
            let cells = [styled_cell(DIM, header)].into_iter().chain(values.into_iter().map(cell_or_dash));
            self.0.iter_mut().zip(cells).for_each(|(row, cell)| row.insert(0, cell));
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == 1
    }

    /// Renders aligned columns in the style of kubectl.
    pub fn to_text(&self) -> String {
        let width = |column: usize| self.0.iter().map(|row| row[column].1.chars().count()).max().unwrap_or(0);
        let (widths, mut output) = (Vec::from_iter((0..self.0[0].len()).map(width)), String::new());
        for (row_index, row) in self.0.iter().enumerate() {
            let last_used_column = row.iter().rposition(|cell| !cell.1.is_empty()).unwrap_or(0);
            for (column, Cell(style, cell_text)) in row.iter().enumerate().take(last_used_column + 1) {
                output += &if row_index == 0 {
                    apply_style(*style, cell_text.to_uppercase())
                } else {
                    apply_style(*style, cell_text)
                };
                let padding = if column < last_used_column {
                    (widths[column] + 2).saturating_sub(cell_text.chars().count())
                } else {
                    0
                };
                output.extend(std::iter::repeat_n(' ', padding));
            }
            output.push('\n');
        }
        output
    }

    pub fn to_markdown(&self) -> String {
        let line = |row: &Vec<Cell>| {
            format!("| {} |\n", row.iter().map(|cell| escape_markdown(&cell.1)).collect::<Vec<_>>().join(" | "))
        };
        let mut lines: Vec<_> = self.0.iter().map(line).collect();
        lines.insert(1, format!("|{}\n", "---|".repeat(self.0[0].len())));
        lines.concat()
    }

    pub fn to_csv(&self) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in &self.0 {
            writer
                .write_record(row.iter().map(|cell| escape_formulas(&cell.1)))
                .expect("every row is as long as the header");
        }
        String::from_utf8(writer.into_inner().expect("writing to memory")).expect("every cell is text")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_output_escapes_formulas() {
        let rows = ["=1+1", "+1", "-1", " @SUM(A1)", "\t=1", "a;=1", "a,\"b\"", "7"].map(|text| [cell(text)]);
        assert_eq!(
            Table::new(&["a"], rows).to_csv(),
            "a\n'=1+1\n'+1\n'-1\n' @SUM(A1)\n\u{fffd}=1\na;'=1\n\"a,\"\"b\"\"\"\n7\n"
        );
    }
}
