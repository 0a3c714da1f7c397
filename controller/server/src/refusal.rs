//! Errors as callers see them: a refusal keeps its words and its code, and anything else is the controller's fault.

use tonic::{Code, Status};

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Refusal(Code, String);

pub fn refuse(code: Code, message: impl Into<String>) -> anyhow::Error {
    Refusal(code, message.into()).into()
}

pub fn denied(message: impl Into<String>) -> anyhow::Error {
    refuse(Code::PermissionDenied, message)
}

pub fn invalid(message: impl ToString) -> anyhow::Error {
    refuse(Code::InvalidArgument, message.to_string())
}

pub fn answer<T>(result: anyhow::Result<T>) -> Result<tonic::Response<T>, Status> {
    result.map(tonic::Response::new).map_err(|error| match error.downcast() {
        Ok(Refusal(code, message)) => Status::new(code, message),
        Err(error) => {
            tracing::error!("{error:#}");
            Status::internal(format!("the controller failed: {error:#}"))
        }
    })
}
