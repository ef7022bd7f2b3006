//! A stand-in for a network: a relay on loopback that holds replies back, at any rate.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::channel;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

/// Gives the relay's port. It uses threads, since Tokio's timers count in whole milliseconds.
pub fn relay(upstream: u16, delay: Duration) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    spawn(move || {
        for client in listener.incoming() {
            let server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream));
            link(client.unwrap(), server.unwrap(), delay).unwrap();
        }
    });
    port
}

fn link(mut client: TcpStream, mut server: TcpStream, delay: Duration) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    spawn(move || {
        let mut chunk = [0; 65536];
        while let length @ 1.. = from_client.read(&mut chunk)? {
            to_server.write_all(&chunk[..length])?;
        }
        to_server.shutdown(Shutdown::Write)
    });
    let (hold, held) = channel();
    spawn(move || {
        let mut chunk = [0; 65536];
        while let Ok(length @ 1..) = server.read(&mut chunk) {
            let _ = hold.send((Instant::now() + delay, chunk[..length].to_vec()));
        }
    });
    spawn(move || {
        for (due, bytes) in held {
            sleep(due.saturating_duration_since(Instant::now()));
            client.write_all(&bytes)?;
        }
        client.shutdown(Shutdown::Write)
    });
    Ok(())
}
