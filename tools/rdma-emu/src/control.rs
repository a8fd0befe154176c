// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `--control` socket, on which the host injects faults.
//!
//! Each request is a line `DEVICE ORDER`. The reply is a line `ok` or `error: CAUSE`.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;

/// Gives a fault order to the device with the given number.
pub(crate) type Inject = dyn Fn(usize, &str) -> Result<(), String> + Send + Sync;

fn serve_client(stream: &UnixStream, inject: &Inject) -> io::Result<()> {
    for line in BufReader::new(stream).lines() {
        let line = line?;
        let request = line.trim().split_once(' ');
        let request = request.and_then(|(device, order)| Some((device.parse().ok()?, order)));
        let outcome = match request {
            Some((device, order)) => inject(device, order),
            None => Err("write a device's number and then the order".into()),
        };
        match outcome {
            Ok(()) => writeln!(&*stream, "ok"),
            Err(cause) => writeln!(&*stream, "error: {cause}"),
        }?;
    }
    Ok(())
}

/// Serves `listener` until the process ends.
pub(crate) fn serve(listener: UnixListener, inject: Arc<Inject>) {
    thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let inject = inject.clone();
            // An error only means that the client has disconnected.
            thread::spawn(move || drop(serve_client(&stream, &*inject)));
        }
    });
}
