//! The cells of an Excel workbook, as the values that it shows.

use std::fs::File;
use std::io::BufReader;

use calamine::{
    DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx, XlsxCellReader, XlsxError,
};

use super::csv::{self, MOST_CELLS, SheetRow};
use super::{Fault, Row};
use crate::{RecordSize, Value};

type Workbook = Xlsx<BufReader<File>>;

/// The days from 1900 to 9999. A spreadsheet shows no others as dates.
const DAYS: std::ops::Range<f64> = 0.0..2_958_466.0;

/// Gives each row to `take`, until that returns false. `is_uncalculated` says that its writer has
/// left the formulas to whoever opens it.
pub(super) fn read(
    file: BufReader<File>,
    is_uncalculated: bool,
    options: &csv::Options,
    take: &mut dyn FnMut(Result<Row, Fault>) -> bool,
) -> Result<(), Fault> {
    let mut workbook: Workbook = Xlsx::new(file).map_err(damaged)?;
    let Some(name) = choose_sheet(&mut workbook, options)? else {
        return Err(Fault::blank("the workbook has no cells"));
    };
    check_formulas(&mut workbook, &name, is_uncalculated)?;
    let mut sheet = Sheet::new(workbook.worksheet_cells_reader(&name).map_err(damaged)?);
    let rows = std::iter::from_fn(|| sheet.next_row().transpose());
    csv::read_sheet(rows, options, take)
}

/// To take the first of several would lose the others with the file.
fn choose_sheet(workbook: &mut Workbook, options: &csv::Options) -> Result<Option<String>, Fault> {
    let wanted = options.sheet();
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let mut names = Vec::new();
    for sheet in sheets {
        if wanted.is_some_and(|name| name.to_lowercase() == sheet.name.to_lowercase()) {
            return Ok(Some(sheet.name));
        }
        if wanted.is_some()
            || (sheet.visible == SheetVisible::Visible
                && has_cells(workbook, &sheet.name).map_err(damaged)?)
        {
            names.push(sheet.name);
        }
    }
    let cause = match wanted {
        None if names.len() < 2 => return Ok(names.pop()),
        None => "the workbook has several sheets".to_owned(),
        Some(name) => format!("the workbook has no sheet {name:?}"),
    };
    let option = options.spelling.of("sheet");
    let cause = format!("{cause}; set {option} to one of {names:?}");
    Err(Fault::last(0, cause))
}

fn has_cells(workbook: &mut Workbook, name: &str) -> Result<bool, XlsxError> {
    let mut cells = workbook.worksheet_cells_reader(name)?;
    while let Some(cell) = cells.next_cell_with_formula_metadata()? {
        if cell.value != DataRef::Empty || cell.formula.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A program may write a formula without its result, which would pass for an empty cell or 0.
fn check_formulas(workbook: &mut Workbook, name: &str, is_uncalculated: bool) -> Result<(), Fault> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
        let is_filler = is_uncalculated && cell.value == DataRef::Float(0.0);
        if (cell.value == DataRef::Empty || is_filler) && cell.formula.is_some() {
            let (line, column) = (u64::from(cell.pos.0) + 1, u64::from(cell.pos.1) + 1);
            let cause = format!(
                "the formula in column {column} has no saved result; open the workbook in a \
                 spreadsheet and save it"
            );
            return Err(Fault::last(line, cause));
        }
    }
    Ok(())
}

fn damaged(error: XlsxError) -> Fault {
    Fault::last(0, format!("the workbook cannot be read: {error}"))
}

struct Sheet<'a> {
    cells: XlsxCellReader<'a, BufReader<File>>,
    /// By a cell's style.
    looks: Vec<Look>,
    /// The row that is being read, and its size.
    row: Option<(SheetRow, RecordSize)>,
    has_ended: bool,
}

impl<'a> Sheet<'a> {
    fn new(cells: XlsxCellReader<'a, BufReader<File>>) -> Self {
        let looks = cells
            .styles()
            .iter()
            .map(|style| match &style.number_format {
                Some(format) => Look::of(&format.format_code),
                None => Look::default(),
            });
        Self {
            looks: looks.collect(),
            cells,
            row: None,
            has_ended: false,
        }
    }

    fn next_row(&mut self) -> Result<Option<SheetRow>, Fault> {
        while !self.has_ended {
            let Some((cell, style)) = self.cells.next_cell_with_style_id().map_err(damaged)? else {
                self.has_ended = true;
                break;
            };
            let look = self.looks.get(style).copied().unwrap_or_default();
            let value = look.value(cell.get_value());
            if value.is_null() {
                continue;
            }
            let (row, column) = cell.get_position();
            let (line, column) = (u64::from(row) + 1, column as usize);
            if column >= MOST_CELLS {
                let cause = format!("the row has more than {MOST_CELLS} cells");
                return Err(Fault::last(line, cause));
            }
            let whole = self.row.take_if(|((number, _), _)| *number != line);
            let fresh = || ((line, Vec::new()), RecordSize::default());
            let ((_, values), size) = self.row.get_or_insert_with(fresh);
            let counted = size.add_bytes(value.as_str().map_or(0, str::len));
            counted.map_err(|large| Fault::last(line, large.to_string()))?;
            values.resize(values.len().max(column + 1), Value::Null);
            values[column] = value;
            if let Some((row, _)) = whole {
                return Ok(Some(row));
            }
        }
        Ok(self.row.take().map(|(row, _)| row))
    }
}

/// What a number format adds to a value.
#[derive(Clone, Copy, Default)]
struct Look {
    /// How many digits zeros fill it up to, as in a postcode.
    digits: usize,
    has_clock: bool,
}

impl Look {
    fn of(code: &str) -> Self {
        let is_zeros = code.len() <= 32 && code.bytes().all(|byte| b"0-\\".contains(&byte));
        Self {
            digits: if is_zeros {
                code.matches('0').count()
            } else {
                0
            },
            has_clock: code.contains(':'),
        }
    }

    fn value(self, cell: &DataRef<'_>) -> Value {
        let text = |text: &str| Value::from(Some(text).filter(|text| !text.is_empty()));
        match cell {
            DataRef::Empty => Value::Null,
            DataRef::Bool(truth) => Value::Bool(*truth),
            DataRef::Int(whole) => self.whole(*whole),
            DataRef::Float(number) => self.number(*number),
            DataRef::String(own) | DataRef::DurationIso(own) => text(own),
            DataRef::SharedString(shared) => text(shared),
            DataRef::DateTime(time) => self.time(time),
            DataRef::DateTimeIso(time) => Value::Time(time.clone()),
            DataRef::Error(error) => Value::Text(error.to_string()),
        }
    }

    fn whole(self, whole: i64) -> Value {
        let digits = self.digits;
        match whole >= 0 && digits > 1 && whole.to_string().len() < digits {
            true => Value::Text(format!("{whole:0digits$}")),
            false => Value::Int(whole),
        }
    }

    /// A spreadsheet shows 15 digits, and so makes 0.3 of 0.1 + 0.2.
    fn number(self, number: f64) -> Value {
        let shown = match number.fract() == 0.0 {
            true => number,
            false => format!("{number:.14e}").parse().unwrap_or(number),
        };
        let digits = shown.to_string();
        match digits.parse() {
            Ok(whole) => self.whole(whole),
            Err(_) if shown.is_finite() => Value::Decimal(digits),
            Err(_) => Value::Float(shown),
        }
    }

    fn time(self, time: &ExcelDateTime) -> Value {
        let days = time.as_f64();
        if time.is_duration() || (self.has_clock && (0.0..1.0).contains(&days)) {
            let sign = if days < 0.0 { "-" } else { "" };
            let clock = clock((days.abs() * 86_400_000.0).round() as u64);
            return Value::Time(format!("{sign}{clock}"));
        }
        if !DAYS.contains(&days) {
            return Value::Text(format!("day {days}"));
        }
        let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
        let seconds = (u64::from(hour) * 60 + u64::from(minute)) * 60 + u64::from(second);
        let date = format!("{year:04}-{month:02}-{day:02}");
        Value::Time(match seconds * 1000 + u64::from(milli) {
            0 if !self.has_clock => date,
            millis => format!("{date}T{}", clock(millis)),
        })
    }
}

fn clock(millis: u64) -> String {
    let seconds = millis / 1000;
    let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    match millis % 1000 {
        0 => format!("{hour:02}:{minute:02}:{second:02}"),
        milli => format!("{hour:02}:{minute:02}:{second:02}.{milli:03}"),
    }
}
