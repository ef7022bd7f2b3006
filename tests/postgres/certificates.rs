//! Certificates as `openssl` makes them, which psql takes and refuses alike.

use std::fs;

use tollgate::ErrorKind;
use tollgate_test_support::postgres::{PASSWORD, PostgresServer};
use tollgate_test_support::process::{Folder, program, run};

use crate::fixture::{Db, assert_says, patient, refusal};

const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";
const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE";
const FOR_DB: &str = "subjectAltName=DNS:db.test";

/// `NAME.crt` and `NAME.key` for each certificate, and a server that shows one of them.
struct Bench {
    server: PostgresServer,
    folder: Folder,
}

impl Bench {
    fn new() -> Self {
        let builder = PostgresServer::builder().access("hostssl all holder 127.0.0.1/32 cert");
        let server = builder.access("host all either 127.0.0.1/32 trust").start();
        server.sql("create user either; create user holder");
        let folder = Folder::new();
        Self { server, folder }
    }

    fn openssl(&self, words: &str) {
        let mut openssl = self.folder.command(program("openssl"));
        run(openssl.args(words.split_whitespace()));
    }

    /// It is marked as an authority.
    fn self_signed(&self, name: &str, common_name: &str, how: &str) {
        let files = format!("-nodes -keyout {name}.key -out {name}.crt");
        self.openssl(&format!("req -x509 {how} {files} -subj /CN={common_name}"));
    }

    /// Without `extensions`, OpenSSL before 3.2 makes it version 1. Its file holds its issuer's too.
    fn issued(&self, name: &str, common_name: &str, issuer: &str, how: &str, extensions: &str) {
        let subject = format!("-subj /CN={common_name}");
        self.openssl(&format!(
            "req -new {P256} -nodes -keyout {name}.key -out csr {subject}"
        ));
        self.folder.write("extensions", extensions);
        let extensions = if extensions.is_empty() {
            ""
        } else {
            "-extfile extensions"
        };
        self.openssl(&format!(
            "x509 -req -in csr -CA {issuer}.crt -CAkey {issuer}.key -set_serial 7 -out {name}.crt \
             {how} {extensions}"
        ));
        let read = |name| fs::read(self.path(name, "crt")).unwrap();
        self.folder
            .write(format!("{name}.crt"), [read(name), read(issuer)].concat());
    }

    fn path(&self, name: &str, extension: &str) -> String {
        format!("{}/{name}.{extension}", self.folder.path().display())
    }

    fn set(&self, setting: &str, value: &str) {
        self.server
            .sql(&format!("alter system set {setting} = '{value}'"));
    }

    fn show(&mut self, name: &str) {
        self.set("ssl", "on");
        self.set("ssl_cert_file", &self.path(name, "crt"));
        self.set("ssl_key_file", &self.path(name, "key"));
        self.server.restart();
    }

    fn url(&self, login: &str, host: &str, query: &str) -> String {
        let port = self.server.port();
        format!("postgres://{login}@{host}:{port}/shop?hostaddr=127.0.0.1&{query}")
    }

    fn verifying(&self, root: &str) -> String {
        format!("sslmode=verify-full&sslrootcert={}", self.path(root, "crt"))
    }
}

async fn assert_encrypted(url: String) {
    let checked = Db::open(patient(&url)).await.broker.check("db").await;
    let checked = checked.unwrap_or_else(|error| panic!("{url}: {error}"));
    assert_eq!(checked.encrypted, Some(true), "{url}");
}

#[tokio::test]
async fn a_self_signed_certificate_of_any_kind_can_be_pinned_and_binds_the_login() {
    let mut bench = Bench::new();
    bench.self_signed("stranger", "db.test", P256);
    for (name, how) in [
        ("p521", &*format!("{P521} -sha512")),
        ("sha224", &format!("{P256} -sha224")),
        (
            "pss",
            "-newkey rsa:2048 -sha384 -sigopt rsa_padding_mode:pss",
        ),
        ("pss_key", "-newkey rsa-pss -pkeyopt rsa_keygen_bits:2048"),
    ] {
        bench.self_signed(name, "db.test", how);
        bench.show(name);
        let bound = format!("{}&channel_binding=require", bench.verifying(name));
        assert_encrypted(bench.url(&format!("app:{PASSWORD}"), "db.test", &bound)).await;
        let error = refusal(bench.url("either", "other.test", &bench.verifying(name))).await;
        assert_says(&error, ErrorKind::Settings, "not valid for name");
        let error = refusal(bench.url("either", "db.test", &bench.verifying("stranger"))).await;
        assert_says(&error, ErrorKind::Settings, "invalid peer certificate");
    }
}

#[tokio::test]
async fn p521_serves_for_authorities_clients_and_key_exchange_in_both_versions_of_tls() {
    let mut bench = Bench::new();
    bench.self_signed("root", "root.test", P521);
    bench.self_signed("own", "holder", P521);
    bench.issued("server", "db", "root", "-sha256", FOR_DB);
    bench.issued("client", "holder", "root", "", "");
    for (version, curve, shown, host, client, issuer) in [
        ("TLSv1.3", "secp521r1", "server", "db.test", "own", "own"),
        (
            "TLSv1.2",
            "prime256v1",
            "root",
            "root.test",
            "client",
            "root",
        ),
    ] {
        bench.set("ssl_max_protocol_version", version);
        bench.set("ssl_ca_file", &bench.path(issuer, "crt"));
        bench.set("ssl_ecdh_curve", curve);
        bench.show(shown);
        let url = |key| {
            let (certificate, key) = (bench.path(client, "crt"), bench.path(key, "key"));
            let query = format!(
                "{}&sslcert={certificate}&sslkey={key}",
                bench.verifying("root")
            );
            bench.url("holder", host, &query)
        };
        assert_encrypted(url(client)).await;
        assert_says(
            &refusal(url("server")).await,
            ErrorKind::Settings,
            "another key",
        );
    }
}

#[tokio::test]
async fn version_1_and_common_names_pass_only_with_a_sound_chain() {
    let mut bench = Bench::new();
    let constrained = format!("{AUTHORITY}\nnameConstraints=permitted;DNS:other.test");
    let (last, for_clients) = (
        format!("{AUTHORITY},pathlen:0"),
        "extendedKeyUsage=clientAuth",
    );
    bench.self_signed("root", "root", P256);
    bench.self_signed("impostor", "root", P256);
    bench.issued("middle", "middle", "root", "", &last);
    bench.issued("too_deep", "too_deep", "middle", "", AUTHORITY);
    bench.issued("leaf", "leaf", "root", "", "basicConstraints=CA:FALSE");
    bench.issued("old_leaf", "old_leaf", "root", "", "");
    bench.issued("narrow", "narrow", "root", "", &constrained);
    for (common_name, issuer, how, extensions, fault) in [
        ("db.test", "root", "", "", ""),
        ("*.test", "middle", "", "", ""),
        ("db.test", "root", "", "subjectAltName=IP:127.0.0.1", ""),
        (
            "db.test",
            "root",
            "",
            "subjectAltName=DNS:a.test",
            "not valid for name",
        ),
        ("db.test", "root", "-days -1", "", "expired"),
        (
            "db.test",
            "root",
            "",
            &format!("{AUTHORITY}\n{for_clients}"),
            "InvalidPurpose",
        ),
        ("db.test", "impostor", "", "", "invalid peer certificate"),
        ("db.test", "leaf", "", "", "invalid peer certificate"),
        ("db.test", "old_leaf", "", "", "invalid peer certificate"),
        ("db.test", "too_deep", "", "", "invalid peer certificate"),
        ("db.test", "narrow", "", "", "name constraints"),
    ] {
        bench.issued("server", common_name, issuer, how, extensions);
        bench.show("server");
        assert_encrypted(bench.url("either", "db.test", "sslmode=require")).await;
        let url = bench.url("either", "db.test", &bench.verifying("root"));
        match fault {
            "" => assert_encrypted(url).await,
            fault => assert_says(&refusal(url).await, ErrorKind::Settings, fault),
        }
    }
}

#[tokio::test]
async fn a_certificate_in_the_ca_file_vouches_for_others_only_as_a_current_authority() {
    let mut bench = Bench::new();
    bench.self_signed("root", "root", P256);
    bench.issued("pinned", "pinned", "root", "", "basicConstraints=CA:FALSE");
    bench.issued("old", "old", "root", "-days -1", AUTHORITY);
    bench.issued("plain", "plain", "root", "", "");
    let for_clients = format!("{P256} -addext extendedKeyUsage=clientAuth");
    bench.self_signed("narrow", "narrow", &for_clients);
    let for_lists = format!("{FOR_DB}\nkeyUsage=cRLSign");
    for (issuer, extensions, fault) in [
        ("pinned", FOR_DB, "invalid peer certificate"),
        ("plain", FOR_DB, "invalid peer certificate"),
        ("narrow", FOR_DB, "extended key usage"),
        ("old", FOR_DB, "xpired"),
        ("root", &for_lists, "InvalidPurpose"),
    ] {
        bench.issued("server", "db", issuer, "", extensions);
        bench.show("server");
        bench.openssl(&format!("x509 -in {issuer}.crt -out alone.crt"));
        let url = bench.url("either", "db.test", &bench.verifying("alone"));
        assert_says(&refusal(url).await, ErrorKind::Settings, fault);
    }
}

#[tokio::test]
async fn a_root_may_begin_before_1970_or_be_an_authority_by_its_key_usage_alone() {
    let mut bench = Bench::new();
    bench.self_signed("root", "root", P256);
    bench.issued("server", "db", "root", "", FOR_DB);
    bench.show("server");
    // Only `openssl ca` sets a start. Each certificate that it makes here has the root's name and key.
    let settings = "[ca]\ndefault_ca=ca\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\n\
        default_md=sha256\npolicy=names\n[names]\ncommonName=supplied\n";
    bench.folder.write("settings", settings);
    bench.openssl("req -new -key root.key -out csr -subj /CN=root");
    for (name, start, extensions) in [
        ("ancient", "00010101000000Z", AUTHORITY),
        ("signer", "20200101000000Z", "keyUsage=keyCertSign"),
    ] {
        bench.folder.write("index", "");
        bench.folder.write("extensions", extensions);
        bench.openssl(&format!(
            "ca -batch -notext -config settings -selfsign -keyfile root.key -in csr \
             -out {name}.crt -startdate {start} -days 2 -extfile extensions"
        ));
        assert_encrypted(bench.url("either", "db.test", &bench.verifying(name))).await;
    }
}

#[tokio::test]
async fn a_failed_handshake_is_never_followed_by_plain_text() {
    let mut bench = Bench::new();
    bench.self_signed("unsupported", "db.test", "-newkey ed448");
    bench.show("unsupported");
    for query in ["", "sslmode=prefer"] {
        let error = refusal(bench.url("either", "db.test", query)).await;
        assert_says(
            &error,
            ErrorKind::Connection,
            "TLS handshake with db.test failed",
        );
    }
}
