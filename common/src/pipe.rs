//! Joins a byte stream to a two-way gRPC stream: each end of a tunnel.

use futures_util::{Stream, StreamExt, TryStreamExt, future::ready};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;
use towline_proto::Chunk;

/// What `reader` yields, until it ends or fails.
pub fn outgoing(reader: impl AsyncRead) -> impl Stream<Item = Chunk> {
    let chunks = ReaderStream::with_capacity(reader, 32 << 10);
    chunks.scan((), |(), data| ready(data.ok().map(|data| Chunk { data })))
}

/// Writes the chunks until either side ends, then closes `writer`.
pub async fn incoming(mut chunks: tonic::Streaming<Chunk>, mut writer: impl AsyncWrite + Unpin) {
    while let Ok(Some(chunk)) = chunks.try_next().await {
        if writer.write_all(&chunk.data).await.is_err() {
            break;
        }
    }
    let _ = writer.shutdown().await;
}
