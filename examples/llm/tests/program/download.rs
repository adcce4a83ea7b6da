//! Downloads, from a stand-in for Hugging Face on this machine.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use plimsoll_test_support::Ending;

use crate::support::{Workplace, assert_close, expected};

fn answer(mut stream: TcpStream, folder: &Path) {
    let lines = Vec::from_iter(
        BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty()),
    );
    let name = lines[0]
        .split(' ')
        .nth(1)
        .unwrap()
        .strip_prefix("/harbour/tiny/resolve/main/");
    let Some((name, bytes)) = name.and_then(|name| Some((name, fs::read(folder.join(name)).ok()?)))
    else {
        return write!(
            stream,
            "HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
        )
        .unwrap();
    };
    let is_probe = lines.iter().any(|line| line.ends_with("bytes=0-0"));
    let (body, len) = (
        &bytes[..if is_probe { 1 } else { bytes.len() }],
        bytes.len(),
    );
    let headers = format!(
        "ETag: \"{name}\"\r\nX-Repo-Commit: abc\r\nContent-Range: bytes 0-{}/{len}\r\nContent-Length: {}",
        body.len() - 1,
        body.len()
    );
    write!(
        stream,
        "HTTP/1.1 206 Partial Content\r\nConnection: close\r\n{headers}\r\n\r\n"
    )
    .unwrap();
    // A probe may hang up after the headers.
    let _ = stream.write_all(body);
}

#[test]
fn a_model_is_downloaded_by_name_once() {
    for family in ["mistral", "qwen3"] {
        let (place, listener) = (
            Workplace::with(family),
            TcpListener::bind("127.0.0.1:0").unwrap(),
        );
        let (address, requests) = (
            listener.local_addr().unwrap(),
            Arc::new(AtomicUsize::new(0)),
        );
        let (folder, counted) = (place.path("model"), Arc::clone(&requests));
        thread::spawn(move || {
            for stream in listener.incoming() {
                counted.fetch_add(1, Ordering::Relaxed);
                answer(stream.unwrap(), &folder);
            }
        });
        let score = |name: &str| {
            let mut command = place.command(&format!("eval --model {name} --data data.jsonl"));
            command
                .env_clear()
                .env("HF_HOME", place.path("cache"))
                .env("HF_ENDPOINT", format!("http://{address}"));
            Ending::from(
                command
                    .envs(std::env::vars_os().filter(|(name, _)| name == "SystemRoot"))
                    .output()
                    .unwrap(),
            )
        };
        score("harbour/other").fails(2, "Hugging Face does not give its config.json");
        score("harbour/tiny").succeeds();
        assert_close(
            &[place.summary()["loss"].as_f64().unwrap()],
            &[expected(family)["loss"].as_f64().unwrap()],
            1e-5,
        );
        let so_far = requests.load(Ordering::Relaxed);
        score("harbour/tiny").succeeds();
        assert_eq!(requests.load(Ordering::Relaxed), so_far);
    }
}
