//! Batches from another process, over ZeroMQ. The producer binds a PUSH socket, and each message
//! is a safetensors file with `images` and `labels`. It waits while its consumers are busy.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use traxel_files::weights::{self, Stored};
use traxel_tracer::{DType, Error, ErrorKind, Result, Tensor};
use zeromq::{Endpoint, PullSocket, PushSocket, Socket, SocketOptions, SocketRecv, SocketSend};

use super::Batch;

/// How long a side sleeps before it looks again for the other.
const POLL: Duration = Duration::from_millis(50);

/// Serves batches to whoever connects, in turns, so the slowest sets the pace.
pub struct Producer {
    socket: PushSocket,
    address: String,
    runtime: Runtime,
}

/// A producer's batches. After an error there are no more.
pub struct Consumer {
    socket: Option<PullSocket>,
    address: String,
    patience: Duration,
    stopped: Arc<AtomicBool>,
    runtime: Runtime,
}

impl Producer {
    /// Listens at `tcp://HOST:PORT` or `ipc://PATH`. A bare port is one on loopback, and port 0 is
    /// any free one. Nothing is authenticated or encrypted.
    ///
    /// # Errors
    /// If the address is malformed or taken.
    pub fn bind(address: &str) -> Result<Self> {
        // A thread of its own writes while the next batch is made.
        let runtime = runtime(Builder::new_multi_thread().worker_threads(1))?;
        let endpoint = endpoint(address)?;
        let mut socket = PushSocket::new();
        #[cfg(unix)]
        if let Endpoint::Ipc(Some(path)) = &endpoint {
            remove_if_abandoned(path);
        }
        let bound = runtime
            .block_on(socket.bind(&endpoint.to_string()))
            .map_err(|cause| {
                Error::new(
                    ErrorKind::Io,
                    format!("cannot listen at {endpoint}: {cause}"),
                )
                .help("stop what listens there, or choose another address")
            })?;
        Ok(Self {
            socket,
            address: bound.to_string(),
            runtime,
        })
    }

    /// Where it listens, in full.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Waits until the consumer whose turn it is has room for the batch. Those on the way to one
    /// that leaves are lost.
    ///
    /// # Errors
    /// If the batch could not be computed.
    pub fn send(&mut self, batch: &Batch) -> Result<()> {
        // The socket would queue 100,000 messages, so each is waited for until it has been let go.
        let (_waiter, let_go) = oneshot::channel();
        let message = Bytes::from_owner(Message {
            bytes: weights::to_bytes(batch)?,
            _waiter,
        });
        self.runtime.block_on(async {
            while self.socket.send(message.clone().into()).await.is_err() {
                sleep(POLL).await;
            }
            drop(message);
            let _ = let_go.await;
        });
        Ok(())
    }
}

struct Message {
    bytes: Vec<u8>,
    _waiter: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Consumer {
    /// Connects to an address as for [`Producer::bind`]. `patience` is the longest wait for the
    /// producer to start, and then for each batch.
    ///
    /// # Errors
    /// If the address is malformed, or no producer answers in time.
    pub fn connect(address: &str, patience: Duration) -> Result<Self> {
        let address = endpoint(address)?.to_string();
        let runtime = runtime(&mut Builder::new_current_thread())?;
        let mut options = SocketOptions::default();
        options
            .connect_timeout(patience)
            .read_buffer(1 << 16, 1 << 20, 4);
        let mut socket = PullSocket::with_options(options);
        runtime
            .block_on(socket.connect(&address))
            .map_err(|cause| lost(&address, cause))?;
        Ok(Self {
            socket: Some(socket),
            address,
            patience,
            stopped: Arc::default(),
            runtime,
        })
    }

    /// A function for another thread, after which the batches end at once.
    pub fn stopper(&self) -> impl Fn() + Send + Sync + use<> {
        let stopped = self.stopped.clone();
        move || stopped.store(true, Relaxed)
    }

    fn receive(&mut self) -> Option<Result<Batch>> {
        let socket = self.socket.as_mut()?;
        let start = Instant::now();
        while !self.stopped.load(Relaxed) {
            match self
                .runtime
                .block_on(async { timeout(POLL, socket.recv()).await })
            {
                Ok(Ok(message)) => {
                    let frames = message.into_vec();
                    let subject = format!("a message from {}", self.address);
                    return Some(match &frames[..] {
                        [frame] => decode(frame, &subject),
                        _ => Err(malformed(
                            &subject,
                            format!("it has {} frames", frames.len()),
                        )),
                    });
                }
                Ok(Err(cause)) => return Some(Err(lost(&self.address, cause))),
                Err(_) if start.elapsed() < self.patience => {}
                Err(_) => {
                    let cause = format!("it sent nothing for {:?}", self.patience);
                    return Some(Err(lost(&self.address, cause)));
                }
            }
        }
        None
    }
}

impl Iterator for Consumer {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let batch = self.receive()?;
        if batch.is_err() {
            self.socket = None;
        }
        Some(batch)
    }
}

/// Labels may be integers of any width, since NumPy's have 64 bits.
fn decode(message: &[u8], subject: &str) -> Result<Batch> {
    let tensors = Stored::of_bytes(message, subject)?.read_all()?;
    let (Some(images), Some(labels)) = (tensors.get("images"), tensors.get("labels")) else {
        return Err(malformed(subject, format!("it has {:?}", tensors.keys())));
    };
    if !labels.dtype().is_integer() || images.shape().get(..1) != Some(&labels.shape()[..]) {
        let show = |x: &Tensor| format!("{}{:?}", x.dtype(), &x.shape()[..]);
        let found = format!(
            "its images are {}, and its labels {}",
            show(images),
            show(labels)
        );
        return Err(malformed(subject, found));
    }
    let narrowed = |label: i64| label.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    let labels = match labels.dtype() {
        DType::I32 => labels.clone(),
        _ => Tensor::new(
            &Vec::from_iter(labels.to_vec()?.into_iter().map(narrowed)),
            labels.shape(),
        ),
    };
    Ok(Batch::new(images.clone(), labels))
}

fn endpoint(address: &str) -> Result<Endpoint> {
    let full = match address {
        _ if address.parse::<u16>().is_ok() => format!("tcp://127.0.0.1:{address}"),
        _ if !address.contains("://") => format!("tcp://{address}"),
        _ => address.replacen("tcp://*:", "tcp://0.0.0.0:", 1),
    };
    full.parse().map_err(|cause| {
        Error::new(
            ErrorKind::Input,
            format!("`{address}` is not a ZeroMQ address: {cause}"),
        )
        .help("write a port, `tcp://HOST:PORT` or `ipc://PATH`")
    })
}

/// A producer that was killed leaves its socket's file behind.
#[cfg(unix)]
fn remove_if_abandoned(path: &std::path::Path) {
    use std::os::unix::{fs::FileTypeExt, net::UnixStream};
    let is_socket = path
        .symlink_metadata()
        .is_ok_and(|file| file.file_type().is_socket());
    let refused = |cause: std::io::Error| cause.kind() == std::io::ErrorKind::ConnectionRefused;
    if is_socket && UnixStream::connect(path).is_err_and(refused) {
        // If that fails, so does binding, which says why.
        let _ = std::fs::remove_file(path);
    }
}

fn runtime(builder: &mut Builder) -> Result<Runtime> {
    let runtime = builder.enable_all().build();
    runtime.map_err(|cause| Error::new(ErrorKind::Io, format!("cannot open a socket: {cause}")))
}

fn lost(address: &str, cause: impl Display) -> Error {
    Error::new(
        ErrorKind::Io,
        format!("no batches from the producer at {address}: {cause}"),
    )
    .help("check that it is running, with a PUSH socket bound there")
}

fn malformed(subject: &str, found: String) -> Error {
    Error::new(ErrorKind::Input, format!("{subject} is not a batch"))
        .note(found)
        .help("send one safetensors file with `images`, and `labels` with an integer for each")
}
