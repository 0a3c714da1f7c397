//! The calls that the store makes on etcd, with only the fields of them that it uses.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use http::uri::{Authority, PathAndQuery};
use hyper_util::rt::TokioIo;
use prost::Message;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use tonic::{
    Request,
    client::Grpc,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

/// For one member. Well inside a lease, so that another can be asked in time.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Message)]
pub struct Header {
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

/// To read, or with the first two fields alone to delete.
#[derive(Clone, Message)]
pub struct Range {
    #[prost(string, tag = "1")]
    pub from: String,
    /// Empty for one key.
    #[prost(string, tag = "2")]
    pub until: String,
    #[prost(int64, tag = "3")]
    pub limit: i64,
    #[prost(int64, tag = "4")]
    pub revision: i64,
}

#[derive(Message)]
pub struct Page {
    #[prost(message, tag = "1")]
    pub header: Option<Header>,
    #[prost(message, repeated, tag = "2")]
    pub pairs: Vec<Pair>,
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Message)]
pub struct Pair {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(int64, tag = "2")]
    pub created: i64,
    #[prost(bytes, tag = "5")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

#[derive(Clone, Message)]
pub struct Put {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes, tag = "2")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub lease: i64,
}

/// Has one of the two.
#[derive(Clone, Message)]
pub struct Operation {
    #[prost(message, tag = "2")]
    pub put: Option<Put>,
    #[prost(message, tag = "3")]
    pub delete: Option<Range>,
}

#[derive(Clone, Message)]
struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(string, tag = "3")]
    key: String,
    #[prost(int64, optional, tag = "5")]
    created: Option<i64>,
}

#[derive(Clone, Message)]
struct Transaction {
    #[prost(message, repeated, tag = "1")]
    when: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    then: Vec<Operation>,
}

#[derive(Message)]
struct Outcome {
    #[prost(message, tag = "1")]
    header: Option<Header>,
    #[prost(bool, tag = "2")]
    succeeded: bool,
}

/// A lease's life or id, or a revision.
#[derive(Clone, Message)]
pub struct Number {
    #[prost(int64, tag = "1")]
    pub value: i64,
}

#[derive(Message)]
pub struct Lease {
    #[prost(int64, tag = "2")]
    pub id: i64,
    #[prost(int64, tag = "3")]
    pub seconds: i64,
}

pub struct Client {
    members: Vec<(Authority, Channel)>,
    /// The one that last answered.
    preferred: AtomicUsize,
}

impl Client {
    pub fn new(members: &str, mut tls: ClientConfig) -> Result<Self> {
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let connector = TlsConnector::from(Arc::new(tls));
        let member = |text: &str| {
            let address: Authority = text.trim().parse().with_context(|| format!("{text:?} is not HOST:PORT"))?;
            let (host, port) = (address.host().trim_matches(['[', ']']).to_owned(), address.port_u16().unwrap_or(2379));
            let (name, connector) = (ServerName::try_from(host.clone())?, connector.clone());
            let connect = tower::service_fn(move |_| {
                let (host, name, connector) = (host.clone(), name.clone(), connector.clone());
                async move {
                    let stream = TcpStream::connect((host, port)).await?;
                    stream.set_nodelay(true)?;
                    connector.connect(name, stream).await.map(TokioIo::new)
                }
            });
            let endpoint = Endpoint::from_static("https://etcd").connect_timeout(PATIENCE);
            let endpoint = endpoint.http2_keep_alive_interval(Duration::from_secs(10)).keep_alive_timeout(PATIENCE);
            Ok((address, endpoint.connect_with_connector_lazy(connect)))
        };
        Ok(Self { members: members.split(',').map(member).collect::<Result<_>>()?, preferred: AtomicUsize::new(0) })
    }

    /// Asks each member in turn until one answers, so the request must be safe to repeat.
    pub async fn call<T: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: impl Message + Clone + 'static,
    ) -> Result<T> {
        let (first, mut errors) = (self.preferred.load(Ordering::Relaxed), Vec::new());
        for (index, (address, channel)) in self.members.iter().enumerate().cycle().skip(first).take(self.members.len())
        {
            let mut grpc = Grpc::new(channel.clone()).max_decoding_message_size(usize::MAX);
            let (request, path) = (Request::new(request.clone()), PathAndQuery::from_static(method));
            let exchange = async {
                grpc.ready().await?;
                anyhow::Ok(grpc.unary(request, path, ProstCodec::default()).await.map_err(cause)?.into_inner())
            };
            match timeout(PATIENCE, exchange).await.context("no answer").flatten() {
                Ok(answer) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(error) => errors.push(format!("{address}: {error:#}")),
            }
        }
        bail!("the store's etcd does not serve at {}", errors.join(", nor at "))
    }

    pub async fn range(&self, range: Range) -> Result<Page> {
        self.call("/etcdserverpb.KV/Range", range).await
    }

    /// Does `then` if `key` was created at that revision, or for 0 does not exist. Returns the new revision if so.
    pub async fn when_created(&self, key: &str, created: i64, then: Vec<Operation>) -> Result<Option<i64>> {
        const CREATE: i32 = 1;
        let when = vec![Compare { target: CREATE, key: key.into(), created: Some(created) }];
        let outcome: Outcome = self.call("/etcdserverpb.KV/Txn", Transaction { when, then }).await?;
        Ok(outcome.header.filter(|_| outcome.succeeded).map(|header| header.revision))
    }
}

fn cause(status: tonic::Status) -> anyhow::Error {
    let said = status.message().to_owned();
    let root = std::iter::successors(std::error::Error::source(&status), |error| error.source()).last();
    anyhow::Error::msg(root.map_or(said, ToString::to_string))
}
