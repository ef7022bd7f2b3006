//! The SSH connection.

use std::net::Shutdown;
use std::sync::{Arc, OnceLock};

use russh::client::{self, Config, Handle, Msg, Session};
use russh::keys::PublicKeyOrCertificate;
use russh::{ChannelMsg, ChannelStream, Disconnect, Names, cipher, kex};
use tokio::net::TcpStream;

use super::Params;
use super::login::Credentials;
use super::trust::Expected;
use crate::adapters::bad_setting;
use crate::{BoxError, Error, ErrorKind, Result};

pub(super) struct Link {
    ssh: Handle<HostKeyCheck>,
    socket: Socket,
    /// What the server calls itself, such as `OpenSSH_9.2p1`.
    pub(super) software: Option<String>,
}

/// A second handle on the socket. `russh` keeps its own in a task, which would outlive a connect
/// that is given up, and never waits for the server to close.
struct Socket(std::net::TcpStream);

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// Checks the server's key.
pub(super) struct HostKeyCheck {
    expected: Expected,
    software: Arc<OnceLock<String>>,
}

impl client::Handler for HostKeyCheck {
    type Error = BoxError;

    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, BoxError> {
        match key {
            PublicKeyOrCertificate::PublicKey { key, .. } => self.expected.check(key)?,
            // None is asked for.
            PublicKeyOrCertificate::Certificate(_) => return Ok(false),
        }
        Ok(true)
    }

    async fn kex_done(
        &mut self,
        _: Option<&[u8]>,
        _: &Names,
        session: &mut Session,
    ) -> Result<(), BoxError> {
        let greeting = String::from_utf8_lossy(session.remote_sshid());
        if let Some(software) = greeting.splitn(3, '-').nth(2) {
            let _ = self.software.set(software.replace(char::is_control, ""));
        }
        Ok(())
    }
}

impl Link {
    /// The files are read first, so a wrong one is reported even while the server is down.
    pub(super) async fn open(params: &Params, password: Option<&str>) -> Result<Self> {
        let (owned, password) = (params.clone(), password.map(str::to_owned));
        let loaded = tokio::task::spawn_blocking(move || -> Result<_> {
            Ok((
                Expected::load(&owned)?,
                Credentials::load(&owned, password)?,
            ))
        });
        let (expected, credentials) =
            (loaded.await).map_err(|error| Error::from_source(ErrorKind::Internal, error))??;

        let mut config = Config::default();
        (config.preferred.key.to_mut()).sort_by_key(|algorithm| !expected.knows(algorithm));
        // Sound, but not among the driver's defaults. Some servers are set to take nothing else.
        (config.preferred.cipher.to_mut()).push(cipher::AES_128_GCM);
        (config.preferred.kex.to_mut()).extend([
            kex::ECDH_SHA2_NISTP256,
            kex::ECDH_SHA2_NISTP384,
            kex::ECDH_SHA2_NISTP521,
            kex::DH_G16_SHA512,
            kex::DH_G18_SHA512,
        ]);
        let software = Arc::new(OnceLock::new());
        let host_key_check = HostKeyCheck {
            expected,
            software: software.clone(),
        };
        let failed = |error: BoxError| match error.downcast::<Error>() {
            Ok(ours) => *ours,
            Err(error) => {
                let kind = match error.downcast_ref() {
                    Some(russh::Error::NoCommonAlgo { .. }) => ErrorKind::Settings,
                    _ => ErrorKind::Connection,
                };
                Error::new(kind, format!("{}: {error}", params.endpoint)).with_source(error)
            }
        };
        let (stream, socket) = dial(params).await.map_err(failed)?;
        let ssh = client::connect_stream(Arc::new(config), stream, host_key_check).await;
        let mut ssh = ssh.map_err(failed)?;
        credentials.present(&mut ssh).await?;
        Ok(Self {
            ssh,
            socket,
            software: software.get().cloned(),
        })
    }

    /// A new channel, with the server's SFTP at its other end.
    pub(super) async fn channel(&self) -> Result<ChannelStream<Msg>> {
        let mut channel = self.ssh.channel_open_session().await.map_err(lost)?;
        (channel.request_subsystem(true, "sftp").await).map_err(lost)?;
        loop {
            match channel.wait().await {
                Some(ChannelMsg::Success) => return Ok(channel.into_stream()),
                Some(ChannelMsg::Failure) => return Err(bad_setting("the server offers no SFTP")),
                Some(ChannelMsg::WindowAdjusted { .. } | ChannelMsg::ExtendedData { .. }) => {}
                _ => return Err(lost(russh::Error::HUP)),
            }
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.ssh.is_closed()
    }

    /// Says goodbye, and waits for the server to close its end.
    pub(super) async fn close(self) {
        let _ = self.ssh.disconnect(Disconnect::ByApplication, "", "").await;
        let _ = self.ssh.await;
        if let Ok(mut socket) = self.socket.0.try_clone().and_then(TcpStream::from_std) {
            let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
        }
    }
}

async fn dial(params: &Params) -> Result<(TcpStream, Socket), BoxError> {
    let stream = params.endpoint.connect().await?.into_std()?;
    Ok((TcpStream::from_std(stream.try_clone()?)?, Socket(stream)))
}

pub(super) fn lost(error: russh::Error) -> Error {
    let message = format!("the SSH connection failed: {error}");
    Error::new(ErrorKind::Connection, message).with_source(error)
}
