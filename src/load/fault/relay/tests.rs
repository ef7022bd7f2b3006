use tollgate_test_support::PATIENCE;

use super::*;

const MOMENT: Duration = Duration::from_millis(50);

struct Rig {
    relay: Relay,
    port: u16,
    server: TcpListener,
}

impl Rig {
    async fn new(kind: Kind, delay: Duration) -> Self {
        let server = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
        let (from, until) = (Duration::ZERO, Duration::ZERO);
        let mut relay = Relay::new(Plan {
            kind,
            from,
            until,
            delay,
        });
        let port = relay
            .listen("127.0.0.1", server.local_addr().unwrap().port())
            .unwrap();
        Self {
            relay,
            port,
            server,
        }
    }

    async fn dial(&self) -> TcpStream {
        TcpStream::connect((LOOPBACK, self.port)).await.unwrap()
    }

    /// The broker's end and the server's.
    async fn connect(&self) -> (TcpStream, TcpStream) {
        (self.dial().await, self.server.accept().await.unwrap().0)
    }

    fn begin(&self) {
        self.relay.shared.stage.send_replace(Stage::During);
    }
}

#[tokio::test]
async fn a_cut_connection_is_leaked_until_the_broker_closes_it_too() {
    let rig = Rig::new(Kind::Cut, Duration::ZERO).await;
    let (mut old, mut server) = rig.connect().await;
    rig.begin();
    let mut new = rig.dial().await;
    for end in [&mut old, &mut new, &mut server] {
        assert_eq!(end.read(&mut [0]).await.unwrap(), 0);
    }
    rig.relay.lift();
    let (mut later, mut server) = rig.connect().await;
    later.write_u8(7).await.unwrap();
    assert_eq!(server.read_u8().await.unwrap(), 7);
    assert_eq!(rig.relay.leaked(MOMENT).await, 3);
    drop((old, new, later));
    assert_eq!(
        rig.relay.leaked(PATIENCE).await,
        0,
        "whatever the server does"
    );
}

#[tokio::test]
async fn a_stall_passes_nothing_and_loses_nothing() {
    let rig = Rig::new(Kind::Stall, Duration::ZERO).await;
    let (mut client, mut server) = rig.connect().await;
    rig.begin();
    let mut random = fastrand::Rng::with_seed(1);
    let sent: Vec<_> = (0..3 * CHUNKS * CHUNK).map(|_| random.u8(..)).collect();
    let send = async {
        client.write_all(&sent).await.unwrap();
        client.shutdown().await.unwrap();
    };
    let receive = async {
        assert!(timeout(MOMENT, server.read_u8()).await.is_err());
        rig.relay.lift();
        let mut received = Vec::new();
        server.read_to_end(&mut received).await.unwrap();
        received
    };
    assert!(tokio::join!(send, receive).1 == sent);
}

#[tokio::test]
async fn the_end_of_a_slow_fault_frees_what_it_holds() {
    let rig = Rig::new(Kind::Slow, PATIENCE * 10).await;
    let (mut client, mut server) = rig.connect().await;
    rig.begin();
    server.write_u8(7).await.unwrap();
    assert!(timeout(MOMENT, client.read_u8()).await.is_err());
    rig.relay.lift();
    assert_eq!(
        timeout(PATIENCE, client.read_u8()).await.unwrap().unwrap(),
        7
    );
}
