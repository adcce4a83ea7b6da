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

/// It breaks off the weights, unless it is asked for the rest of them.
fn answer(mut stream: TcpStream, folder: &Path) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let lines = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let path = lines[0]
        .split(' ')
        .nth(1)
        .unwrap()
        .strip_prefix("/harbour/tiny/resolve/");
    let name = path
        .and_then(|path| path.split_once('/'))
        .map(|(_, name)| name);
    let Some(bytes) = name.and_then(|name| fs::read(folder.join(name)).ok()) else {
        return write!(
            stream,
            "HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
        )
        .unwrap();
    };
    let first = lines.iter().find_map(|line| {
        line.strip_prefix("Range: bytes=")?
            .strip_suffix('-')?
            .parse()
            .ok()
    });
    let (status, rest) = (
        first.map_or("200 OK", |_| "206 Partial Content"),
        &bytes[first.unwrap_or(0)..],
    );
    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nX-Repo-Commit: abc\r\nContent-Length: {}\r\n\r\n", rest.len()).unwrap();
    let is_broken = first.is_none() && name.is_some_and(|name| name.ends_with(".safetensors"));
    if lines[0].starts_with("GET") {
        stream
            .write_all(if is_broken { &rest[..100] } else { rest })
            .unwrap();
    }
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
