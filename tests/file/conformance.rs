//! The public conformance kit.

use tollgate::conformance::Check;

use crate::Site;
use crate::kit::{assert_tidy, kit};

#[tokio::test]
async fn the_adapter_conforms() {
    let site = Site::start().await;
    let kit = kit(site.root(), site.resource().option("sync", "false"))
        .waive(Check::Pairing, "a connection holds nothing open")
        .waive(Check::Reset, "a lease can leave no state")
        .waive(Check::WrongPassword, "there is no login")
        .waive(Check::Restart, "there is no server");
    kit.run().await.unwrap();
    assert_tidy(site.root());
}
