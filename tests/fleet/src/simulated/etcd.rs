//! A member of etcd that always serves, and holds nothing.

use futures_util::stream;
use hyper::body::Incoming;
use tonic::{Response, Status, body::Body, server::Grpc};
use tonic_prost::ProstCodec;
use towline_proto::{Digest, Empty};

#[derive(prost::Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member_id: u64,
}

/// The fields of a status, a count and a snapshot that do not clash.
#[derive(prost::Message)]
struct Answer {
    #[prost(message, tag = "1")]
    header: Option<Header>,
    #[prost(bytes, tag = "3")]
    snapshot: Vec<u8>,
    #[prost(uint64, tag = "4")]
    leader_or_count: u64,
}

pub async fn answer(member_id: u64, request: http::Request<Incoming>) -> http::Response<Body> {
    let pages = [0; 4096];
    let snapshot =
        if request.uri().path().ends_with("/Snapshot") { [&pages[..], &Digest::of(pages).0].concat() } else { vec![] };
    let call = tower::service_fn(|_: tonic::Request<Empty>| {
        let answer = Answer { header: Some(Header { member_id }), snapshot: snapshot.clone(), leader_or_count: 1 };
        std::future::ready(Ok::<_, Status>(Response::new(stream::iter([Ok(answer)]))))
    });
    Grpc::new(ProstCodec::default()).server_streaming(call, request).await
}
