//! An HTTP server on loopback, for the tests of every download.
#![allow(dead_code, reason = "each set of tests uses a part")]

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

/// At the end of a reply, this leaves the connection open and silent.
pub const STALL: &str = "<stall>";

pub struct Server {
    pub url: String,
    heads: Arc<Mutex<Vec<Vec<String>>>>,
}

impl Server {
    pub fn replying(reply: &str) -> Self {
        Self::in_turn(&[reply])
    }

    /// The last reply is repeated.
    pub fn in_turn(replies: &[impl AsRef<str>]) -> Self {
        let replies: Vec<_> = replies
            .iter()
            .map(|reply| reply.as_ref().to_owned())
            .collect();
        Self::answering(move |turn, _| replies[turn.min(replies.len() - 1)].clone())
    }

    /// `answer` takes the request's number and its first line.
    pub fn answering(mut answer: impl FnMut(usize, &str) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let heads = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&heads);
        thread::spawn(move || {
            for (turn, mut stream) in listener.incoming().flatten().enumerate() {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                log.lock().unwrap().push(head.clone());
                let reply = answer(turn, &head[0]);
                stream
                    .write_all(reply.trim_end_matches(STALL).as_bytes())
                    .unwrap();
                if reply.ends_with(STALL) {
                    let _ = io::copy(&mut stream, &mut io::sink());
                }
            }
        });
        Self { url, heads }
    }

    /// The path of each request so far.
    pub fn requests(&self) -> Vec<String> {
        let heads = self.heads.lock().unwrap();
        heads
            .iter()
            .map(|head| head[0].split(' ').nth(1).unwrap().into())
            .collect()
    }

    /// Each request's value for a header, which is empty if it had none.
    pub fn headers(&self, name: &str) -> Vec<String> {
        let value = |head: &Vec<String>| {
            let mut fields = head.iter().filter_map(|line| line.split_once(": "));
            fields
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map_or("", |it| it.1)
                .into()
        };
        self.heads.lock().unwrap().iter().map(value).collect()
    }
}
