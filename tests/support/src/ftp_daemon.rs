//! Throw-away ProFTPD and Pure-FTPd servers, each with the user `app` and the password `right-word`.

use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use crate::Identity;
use crate::process::{Folder, Process, on_free_port, program, run};
use crate::sftp::PASSWORD_HASH;

/// One of them on a free loopback port, without privileges, stopped on drop.
pub struct FtpDaemon {
    _process: Process,
    port: u16,
    folder: Folder,
}

impl FtpDaemon {
    /// ProFTPD, which takes only TLS 1.3, with these further lines of settings.
    pub fn proftpd(identity: &Identity, settings: &str) -> Self {
        on_free_port(|port| {
            let folder = with_account();
            let at = folder.path().display();
            let (certificate, key) = (identity.certificate.display(), identity.key.display());
            let config = format!(
                "LoadModule mod_tls.c\nDefaultAddress 127.0.0.1\nSocketBindTight on\nPort {port}\n\
                 UseIPv6 off\nUseReverseDNS off\nUser app\nGroup app\nPidFile {at}/pid\n\
                 ScoreboardFile {at}/scoreboard\nDelayEngine off\nWtmpLog off\nTransferLog none\n\
                 ControlsEngine off\nAuthOrder mod_auth_file.c\nAuthUserFile {at}/passwd\n\
                 AuthGroupFile {at}/group\nRequireValidShell off\nAllowOverwrite on\n\
                 TLSEngine on\nTLSRequired on\nTLSProtocol TLSv1.3\n\
                 TLSECCertificateFile {certificate}\nTLSECCertificateKeyFile {key}\n{settings}\n"
            );
            let mut command = command(&folder, "proftpd", "libnss_wrapper.so");
            command
                .args(["-n", "-c"])
                .arg(folder.write("proftpd.conf", config));
            let process =
                Process::spawn(&mut command, &folder.path().join("log")).stop_with("TERM");
            let _process = process.wait_until(|log| log.contains("STARTUP"))?;
            Ok(Self {
                _process,
                port,
                folder,
            })
        })
    }

    /// Pure-FTPd, which lists at most this many entries of a folder.
    pub fn pure(most_listed: usize) -> Self {
        on_free_port(|port| {
            let folder = with_account();
            // It sets its groups at each login, which `uid_wrapper` lets it believe.
            let mut command = command(&folder, "pure-ftpd", "libuid_wrapper.so libnss_wrapper.so");
            command.env("UID_WRAPPER", "1");
            command.args(["-4", "-H", "-l", "unix", "-f", "none", "-g", "pid"]);
            command.args([
                "-S",
                &format!("127.0.0.1,{port}"),
                "-L",
                &format!("{most_listed}:5"),
            ]);
            let process =
                Process::spawn(&mut command, &folder.path().join("log")).stop_with("TERM");
            // It logs nothing at its start.
            let _process =
                process.wait_until(|_| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())?;
            Ok(Self {
                _process,
                port,
                folder,
            })
        })
    }

    /// The port on `127.0.0.1`.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The login folder.
    pub fn root(&self) -> PathBuf {
        self.folder.path().join("root")
    }
}

fn with_account() -> Folder {
    let folder = Folder::new();
    run(folder.command("mkdir").arg("root"));
    let owner = folder.path().metadata().expect("the folder's owner");
    let (user, group, at) = (owner.uid(), owner.gid(), folder.path().display());
    let accounts = format!(
        "app:{PASSWORD_HASH}:{user}:{group}::{at}/root:/bin/sh\nnobody:x:{user}:{group}::/:/bin/sh\n"
    );
    folder.write("passwd", accounts);
    folder.write("group", format!("app:x:{group}:\n"));
    folder
}

fn command(folder: &Folder, name: &str, wrappers: &str) -> Command {
    let mut command = folder.command(program(name));
    command.env("LD_PRELOAD", wrappers);
    command.env("NSS_WRAPPER_PASSWD", folder.path().join("passwd"));
    command.env("NSS_WRAPPER_GROUP", folder.path().join("group"));
    command
}
