//! What the HTML pages share.

use std::io::{self, Write};

use html_escape::encode_text;

const STYLE: &str = "body{font:15px system-ui,sans-serif;margin:2em}h2{font-size:1.1em;margin:1.5em 0 .4em}\
    h1,figcaption{overflow-wrap:anywhere}\
    figure{display:inline-block;margin:0 6px 6px 0;text-align:center;vertical-align:top}\
    img{display:block;width:auto;height:160px}\
    .chart{width:440px;max-width:100%;margin-bottom:1.2em;font-size:13px}\
    .chart span{display:inline-block;margin:0 .4em}svg{max-width:100%;font-size:11px;fill:#444}";

pub(crate) fn write_head(out: &mut dyn Write, title: &str) -> io::Result<()> {
    let title = encode_text(title);
    writeln!(out, "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>")?;
    writeln!(
        out,
        "<title>{title}</title>\n<style>{STYLE}</style>\n<h1>{title}</h1>"
    )
}
