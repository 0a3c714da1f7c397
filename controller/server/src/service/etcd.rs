//! What the CLI asks about etcd, other than a restore or a defragmentation, which are procedures.

use std::fs::File;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use tonic::{Code, Request, Status, Streaming};
use towline_plan::snapshot::Cause;
use towline_proto::{Chunk, ClusterRef, Document, EtcdRequest, SnapshotRef, etcd_request::Ask};

use super::{Messages, operator::document};
use crate::{
    artifacts,
    controller::Controller,
    refusal::{invalid, refuse},
};

pub async fn ask(controller: &Controller, request: EtcdRequest) -> Result<Document> {
    let cluster = controller.find(request.cluster.as_ref())?;
    match request.ask.ok_or_else(|| invalid("unknown question"))? {
        Ask::Members(_) => document(&cluster.etcd_members().await),
        Ask::Snapshots(_) => document(&cluster.shelf().list()?),
        Ask::Take(take) => {
            let taken = cluster.take_snapshot(Cause::Manual, take.accept_shrink).await;
            document(
                &taken.map_err(|error| refuse(Code::FailedPrecondition, format!("no snapshot was taken: {error}")))?,
            )
        }
    }
}

pub fn get(controller: &Controller, request: SnapshotRef) -> Result<Messages<Chunk>> {
    let cluster = controller.find(request.cluster.as_ref())?;
    Ok(send(cluster.shelf().open(&cluster.snapshot_named(&request.name)?)?))
}

pub async fn put(controller: &Controller, request: Request<Streaming<Chunk>>) -> Result<Document> {
    let name = request.metadata().get("cluster").and_then(|name| name.to_str().ok()).unwrap_or_default().into();
    document(&controller.find(Some(&ClusterRef { name }))?.receive_snapshot(request.into_inner()).await?)
}

pub fn send(file: File) -> Messages<Chunk> {
    artifacts::chunks(file).map_err(|error| Status::internal(error.to_string())).boxed()
}
