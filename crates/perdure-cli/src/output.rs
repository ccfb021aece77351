//! What is printed. Users' text passes through here, so that it cannot command the terminal.

use std::fmt::{Display, Write as _};
use std::io::{ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use perdure::Result;
use serde::Serialize;

/// The most of one value that a table shows.
const CELL_CHARS: usize = 100;

static HAS_READER: AtomicBool = AtomicBool::new(true);

/// Control characters, and those that break a line or reorder what is around them.
fn is_unsafe(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, escape: impl Fn(&mut String, char) -> std::fmt::Result) -> String {
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unsafe(letter) { _ = escape(&mut safe, letter) } else { safe.push(letter) }
    }
    safe
}

/// One line, with what is unsafe written as its escape.
pub fn plain(text: impl Display) -> String {
    escaped(&text.to_string(), |safe, letter| write!(safe, "{}", letter.escape_default()))
}

/// One line of JSON. A tab or a line break can stand only between its tokens, and the rest only in its strings.
pub fn json(value: &impl Serialize) -> String {
    let text = serde_json::to_string(value).expect("a view is JSON");
    escaped(&text, |safe, letter| {
        if letter.is_ascii_whitespace() {
            write!(safe, " ")
        } else {
            write!(safe, "\\u{:04x}", u32::from(letter))
        }
    })
}

/// The name that a variant has in JSON.
pub fn word(variant: &impl Serialize) -> String {
    json(variant).trim_matches('"').into()
}

pub fn shortened(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(CELL_CHARS) {
        text.replace_range(end.., "…");
    }
    text
}

/// The caller has made the text safe. A reader that has seen enough, as `head` has, is no error,
/// and the command still finishes its work.
pub fn print(text: impl Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => HAS_READER.store(false, Relaxed),
        written => written?,
    }
    Ok(())
}

/// Whether another page is worth fetching.
pub fn has_reader() -> bool {
    HAS_READER.load(Relaxed)
}

/// A line on standard error. Unlike `eprintln`, it does not panic if that is closed.
pub fn remark(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", plain(text));
}

pub fn table<const N: usize>(
    header: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(header)
        .add_rows(rows.into_iter().map(|row| row.map(plain)));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    if table.is_empty() { Ok(()) } else { print(table.trim_fmt()) }
}

/// A name and a value on each line, without those that have no value.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Result<()> {
    table(
        None,
        fields.into_iter().filter_map(|(name, value)| {
            Some([name.into(), value.filter(|value| !value.is_empty())?])
        }),
    )
}

/// It shows only on a terminal, and goes when it is dropped.
pub fn progress(template: &str) -> Result<ProgressBar> {
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    Ok(bar)
}
