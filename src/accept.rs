//! Taking clients from a socket, through failures such as those at the open-file limit.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

const PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Acceptor {
    socket: TcpListener,
    is_failing: bool,
}

impl Acceptor {
    pub(crate) fn new(socket: TcpListener) -> Self {
        let is_failing = false;
        Self { socket, is_failing }
    }

    /// The next client, and whether it is on this machine. Dropping the future loses none.
    pub(crate) async fn next(&mut self) -> (TcpStream, bool) {
        loop {
            let accepted = self.socket.accept().await;
            let was_failing = std::mem::replace(&mut self.is_failing, accepted.is_err());
            match accepted {
                Ok((stream, peer)) => return (stream, peer.ip().to_canonical().is_loopback()),
                Err(_) if was_failing => {}
                Err(error) => tollgate_actors::log!(warn, %error, "cannot accept a client"),
            }
            sleep(PAUSE).await;
        }
    }
}
