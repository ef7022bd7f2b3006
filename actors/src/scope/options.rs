//! What a caller chooses for a scope.

/// When a scope's work is committed and its reads are acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Settle {
    /// After each request, as outside a scope. No transaction is begun.
    Request,
    /// Before each [burst](super::Scope::next_burst) is fetched, and at the commit.
    Burst,
    /// At the [commit](super::Scope::commit).
    #[default]
    Scope,
}

/// What a failed request does to the work that is not settled yet. Either way the reads are given
/// back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnFailure {
    /// The puts are rolled back, and the scope ends: later calls fail, and so does its commit.
    #[default]
    RollBack,
    /// The puts that succeeded are committed at once, and the scope goes on. If one of them cannot
    /// be kept, the scope ends.
    Keep,
}
