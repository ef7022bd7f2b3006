//! Tokens and the audit log.

use std::time::Duration;

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::names::{NAME_RULE, is_name};
use crate::registry::session::to_its_end;
use crate::server::caller::{Admin, Caller};
use crate::server::input::{self, Json};
use crate::server::problem::{Answer, Problem};
use crate::server::tokens::{Grant, Role, Token};

const LONGEST_LABEL: usize = 200;
const LONGEST_LIFE: Duration = Duration::from_secs(10 * 31_557_600);
const LONGEST_PAGE: u32 = 1000;

#[derive(Serialize, ToSchema)]
pub(super) struct Me {
    user: String,
    role: Role,
}

/// Who holds the token of this call.
#[utoipa::path(get, path = "/v1/me", responses((status = OK, body = Me)))]
pub(super) async fn me(Caller { who, .. }: Caller) -> axum::Json<Me> {
    let (user, role) = (who.user.to_string(), Role::of(who.admin));
    axum::Json(Me { user, role })
}

#[derive(Serialize, ToSchema)]
pub(super) struct Tokens {
    tokens: Vec<Token>,
}

/// The tokens that are valid. For admins.
#[utoipa::path(get, path = "/v1/tokens", responses((status = OK, body = Tokens)))]
pub(super) async fn tokens(Admin(caller): Admin) -> axum::Json<Tokens> {
    let tokens = caller.app.tokens.list();
    axum::Json(Tokens { tokens })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewToken {
    #[schema(pattern = "^[A-Za-z0-9_.-]{1,64}$")]
    user: String,
    #[serde(default)]
    role: Role,
    /// What it is for.
    #[serde(default)]
    #[schema(max_length = 200)]
    label: String,
    /// How long it is valid, such as `12h` or `90d`. By default, for ever.
    expires_in: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct CreatedToken {
    /// The secret, which is shown only this once.
    token: String,
    #[serde(flatten)]
    about: Token,
}

/// Creates a token. For admins.
#[utoipa::path(post, path = "/v1/tokens", request_body = NewToken, responses((status = CREATED, body = CreatedToken)))]
pub(super) async fn create_token(
    Admin(caller): Admin,
    Json(new): Json<NewToken>,
) -> Answer<(StatusCode, axum::Json<CreatedToken>)> {
    if !is_name(&new.user) || new.label.chars().count() > LONGEST_LABEL {
        let detail =
            format!("`user` must be {NAME_RULE}, and `label` at most {LONGEST_LABEL} characters");
        return Err(Problem::bad(detail));
    }
    let lasts =
        (new.expires_in.as_ref()).map(|text| input::duration("expires_in", text, LONGEST_LIFE));
    let lasts = lasts.transpose()?;
    let create = async move {
        let Caller { app, who, .. } = &caller;
        let grant = Grant {
            user: &new.user,
            role: new.role,
            label: &new.label,
            lasts,
        };
        app.tokens.create(who, grant).await
    };
    let (about, secret) = to_its_end(create).await?;
    let token = secret.expose_secret().to_owned();
    Ok((
        StatusCode::CREATED,
        axum::Json(CreatedToken { token, about }),
    ))
}

/// Revokes a token, from its next call on. For admins.
#[utoipa::path(delete, path = "/v1/tokens/{id}", params(("id" = i64, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn revoke_token(Admin(caller): Admin, Path(id): Path<i64>) -> Answer<StatusCode> {
    to_its_end(async move {
        let Caller { app, who, .. } = &caller;
        app.tokens.revoke(who, id).await
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Page {
    /// Only the lines with a smaller id.
    before: Option<i64>,
    /// Default 100, and at most 1000.
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Audit {
    /// The newest first.
    changes: Vec<Change>,
}

#[derive(Serialize, ToSchema)]
struct Change {
    id: i64,
    time: String,
    user: String,
    action: String,
    /// The resource, or a token's user.
    subject: String,
    /// The keys that changed, or the other name. Never a value.
    detail: String,
}

/// The audit log. For admins.
#[utoipa::path(get, path = "/v1/audit", params(Page), responses((status = OK, body = Audit)))]
pub(super) async fn audit(
    Admin(caller): Admin,
    Query(page): Query<Page>,
) -> Answer<axum::Json<Audit>> {
    let bounds = (
        page.before.unwrap_or(i64::MAX),
        page.limit.unwrap_or(100).min(LONGEST_PAGE),
    );
    let changes = caller.app.core().store.read(move |connection| {
        let select = "select id, time, user, action, subject, detail from audit where id < ? order by id desc limit ?";
        let mut select = connection.prepare(select)?;
        let changes = select.query_map(bounds, |row| {
            let (id, time, user, action, subject, detail) = row.try_into()?;
            Ok(Change { id, time, user, action, subject, detail })
        })?;
        Ok(changes.collect::<Result<_, _>>()?)
    });
    Ok(axum::Json(Audit {
        changes: changes.await?,
    }))
}
