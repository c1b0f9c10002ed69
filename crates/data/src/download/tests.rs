//! Downloads against a server on loopback. They are unit tests because they pin a tiny file.

use std::net::TcpListener;
use std::thread;

use tempfile::tempdir;

use super::*;
use server::{STALL, Server};

#[path = "../../tests/mock/server.rs"]
mod server;

/// From `printf 0123456789 | sha256sum`.
const SHA256: &str = "84d89877f0d4041efb6bf91a16f0248f2fd573e6af05c19f96bedb9f882f7882";
const BODY: &str = "0123456789";
const GOOD: &str = "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n0123456789";
const CUT_OFF: &str = "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n0123";
const REST: &str = "HTTP/1.1 206 Partial Content\r\nContent-Length: 6\r\n\r\n456789";
const NOT_FOUND: &str = "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n";

const TINY: Published<1> = Published {
    name: "tiny",
    outline: crate::digits::OUTLINE,
    sites: &[],
    system_folder: None,
    files: [PinnedFile {
        name: "a.gz",
        bytes: 10,
        sha256: &[SHA256],
    }],
};

#[track_caller]
fn check_obtained(set: &Published<1>, cache: &Path, mirror: Option<&str>) -> PathBuf {
    let [path] = obtain(set, cache, mirror).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), BODY);
    path
}

#[track_caller]
fn check_fails(mirror: &str, problem: &str) {
    check_fails_leaving(mirror, problem, &[".lock"]);
}

#[track_caller]
fn check_fails_leaving(mirror: &str, problem: &str, names: &[&str]) {
    let cache = tempdir().unwrap();
    let error = obtain(&TINY, cache.path(), Some(mirror)).unwrap_err();
    assert!(!error.is_bad_input());
    for part in [
        &format!("{mirror}/tiny/a.gz"),
        problem,
        "\n  help: ",
        "--data PATH",
    ] {
        assert!(error.to_string().contains(part), "no `{part}` in: {error}");
    }
    let left = fs::read_dir(cache.path().join("tiny")).unwrap();
    let mut left: Vec<_> = left.map(|entry| entry.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, names);
}

#[test]
fn a_mirror_replaces_the_sites_and_is_asked_once() {
    let site = Server::replying(GOOD);
    let mirror = Server::replying(GOOD);
    let set = Published {
        sites: &[&site.url],
        ..TINY
    };
    let cache = tempdir().unwrap();
    for _ in 0..2 {
        let path = check_obtained(&set, cache.path(), Some(&format!("{}/sets/", mirror.url)));
        assert_eq!(path, cache.path().join("tiny/a.gz"));
    }
    assert_eq!(mirror.requests(), ["/sets/tiny/a.gz"]);
    assert!(site.requests().is_empty());
}

#[test]
fn a_failing_site_gives_way_to_the_next() {
    let bad = Server::replying(CUT_OFF);
    let good = Server::replying(GOOD);
    let set = Published {
        sites: &[&bad.url, &good.url],
        ..TINY
    };
    check_obtained(&set, tempdir().unwrap().path(), None);
    assert_eq!(
        [bad.requests(), good.requests()],
        [vec!["/a.gz"; 4], vec!["/a.gz"]]
    );
}

#[test]
fn a_redirect_is_followed() {
    let target = Server::replying(GOOD);
    let moved = format!(
        "HTTP/1.1 302 Found\r\nLocation: {}/b\r\nContent-Length: 0\r\n\r\n",
        target.url
    );
    check_obtained(
        &TINY,
        tempdir().unwrap().path(),
        Some(&Server::replying(&moved).url),
    );
    assert_eq!(target.requests(), ["/b"]);
}

#[test]
fn a_damaged_file_is_fetched_again_over_a_stale_partial_one() {
    let server = Server::replying(GOOD);
    let cache = tempdir().unwrap();
    let path = check_obtained(&TINY, cache.path(), Some(&server.url));
    let partial = path.with_file_name("a.gz.partial");
    fs::write(&path, "0123456780").unwrap();
    fs::write(&partial, "left by a run that was killed").unwrap();
    check_obtained(&TINY, cache.path(), Some(&server.url));
    assert_eq!(server.requests().len(), 2);
    assert!(!partial.exists());
}

#[test]
fn loads_at_the_same_time_share_one_download() {
    let server = Server::replying(GOOD);
    let cache = tempdir().unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| check_obtained(&TINY, cache.path(), Some(&server.url)));
        }
    });
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_system_copy_is_used_only_if_intact() {
    let server = Server::replying(GOOD);
    let cache = tempdir().unwrap();
    let system = tempdir().unwrap();
    let files = [PinnedFile {
        name: "a.gz",
        bytes: 10,
        sha256: &["another packing", SHA256],
    }];
    let set = Published {
        system_folder: system.path().to_str(),
        files,
        ..TINY
    };
    let copy = system.path().join("a.gz");

    fs::write(&copy, BODY).unwrap();
    assert_eq!(check_obtained(&set, cache.path(), Some(&server.url)), copy);
    assert!(server.requests().is_empty());

    fs::write(&copy, "damaged").unwrap();
    assert!(check_obtained(&set, cache.path(), Some(&server.url)).starts_with(cache.path()));
}

#[test]
fn bad_replies_are_named_and_leave_nothing() {
    check_fails(&Server::replying(NOT_FOUND).url, "status 404");
    check_fails(&Server::replying(&GOOD.replace("789", "000")).url, SHA256);
    let long = format!("HTTP/1.1 200 OK\r\n\r\n{BODY}{BODY}");
    check_fails(
        &Server::replying(&long).url,
        "longer than the expected 10 bytes",
    );
}

#[test]
fn a_transfer_that_is_cut_or_stalls_goes_on_from_there() {
    for first in [CUT_OFF.to_owned(), format!("{CUT_OFF}{STALL}")] {
        let server = Server::in_turn(&[&first, REST]);
        check_obtained(&TINY, tempdir().unwrap().path(), Some(&server.url));
        assert_eq!(server.headers("range"), ["", "bytes=4-"]);
    }
}

#[test]
fn a_transfer_that_keeps_moving_is_never_given_up() {
    let piece = |at| {
        format!(
            "HTTP/1.1 206 Part\r\nContent-Length: {}\r\n\r\n{at}",
            10 - at
        )
    };
    let pieces: Vec<_> = (0..10).map(piece).collect();
    check_obtained(
        &TINY,
        tempdir().unwrap().path(),
        Some(&Server::in_turn(&pieces).url),
    );
}

#[test]
fn the_next_run_goes_on_from_what_a_failed_one_left() {
    let cut = Server::replying(CUT_OFF);
    let cache = tempdir().unwrap();
    check_fails_leaving(
        &cut.url,
        "cut off after 4 of 10 bytes",
        &[".lock", "a.gz.partial"],
    );
    obtain(&TINY, cache.path(), Some(&cut.url)).unwrap_err();
    let server = Server::replying(REST);
    check_obtained(&TINY, cache.path(), Some(&server.url));
    assert_eq!(server.headers("range"), ["bytes=4-"]);
}

#[test]
fn a_start_that_does_not_belong_is_dropped() {
    let beyond = NOT_FOUND.replace("404", "416");
    for (start, reply) in [("abcd", REST), ("0123456789abc", &beyond)] {
        let server = Server::in_turn(&[reply, GOOD]);
        let cache = tempdir().unwrap();
        fs::create_dir(cache.path().join("tiny")).unwrap();
        fs::write(cache.path().join("tiny/a.gz.partial"), start).unwrap();
        check_obtained(&TINY, cache.path(), Some(&server.url));
        assert_eq!(
            server.headers("range"),
            [format!("bytes={}-", start.len()), String::new()]
        );
    }
}

#[test]
fn a_busy_server_is_asked_again_when_it_says_and_only_so_often() {
    let busy = |seconds| format!("HTTP/1.1 429 Busy\r\nRetry-After: {seconds}\r\n\r\n");
    let start = std::time::Instant::now();
    let down = NOT_FOUND.replace("404", "503");
    let server = Server::in_turn(&[&busy(1), "", &down, GOOD]);
    check_obtained(&TINY, tempdir().unwrap().path(), Some(&server.url));
    assert!(start.elapsed().as_secs() >= 1);
    for (reply, requests) in [(&*busy(0), 4), (&busy(86_400), 1), (NOT_FOUND, 1)] {
        let server = Server::replying(reply);
        check_fails(&server.url, "status 4");
        assert_eq!(server.requests().len(), requests);
    }
}

#[test]
fn a_refused_connection_names_the_url() {
    // The near end of a connection holds a port that nothing listens on and no other test can take.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let holder = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    for scheme in ["http", "https"] {
        check_fails(
            &format!("{scheme}://{}", holder.local_addr().unwrap()),
            "refused",
        );
    }
}

#[test]
fn a_mirror_s_password_is_not_shown() {
    let server = Server::replying(NOT_FOUND);
    let mirror = server.url.replace("//", "//me:secret@");
    let error = obtain(&TINY, tempdir().unwrap().path(), Some(&mirror))
        .unwrap_err()
        .to_string();
    assert!(
        error.contains(&server.url) && !error.contains("secret"),
        "{error}"
    );
}

#[test]
fn a_mirror_that_is_no_url_is_bad_input() {
    let error = obtain(&TINY, tempdir().unwrap().path(), Some("/srv/sets")).unwrap_err();
    assert!(
        error.is_bad_input() && error.to_string().contains("`/srv/sets`"),
        "{error}"
    );
}

#[test]
fn an_unwritable_cache_is_the_machine_s_fault() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = obtain(&TINY, file.path(), None).unwrap_err();
    assert!(
        !error.is_bad_input() && error.to_string().contains("TRAXEL_HOME"),
        "{error}"
    );
}
