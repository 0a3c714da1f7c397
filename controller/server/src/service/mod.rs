//! The gRPC services. Each call starts by settling who is calling.

mod agent;
mod enrolment;
mod etcd;
mod operator;
mod trust;

use std::sync::Arc;

use futures_util::stream::BoxStream;
use tonic::{Response, Status, service::Routes};
use towline_proto::{agent_server::AgentServer, enrolment_server::EnrolmentServer, operator_server::OperatorServer};

use crate::controller::Controller;

type Answer<T> = Result<Response<T>, Status>;
type Messages<T> = BoxStream<'static, Result<T, Status>>;

pub fn routes(controller: Arc<Controller>) -> Routes {
    let operator = OperatorServer::from_arc(controller.clone()).max_decoding_message_size(64 << 20);
    Routes::new(EnrolmentServer::from_arc(controller.clone()).max_decoding_message_size(1 << 20))
        .add_service(AgentServer::from_arc(controller))
        // Ahead of the service, so that no method can forget the check and no stranger's message is even read.
        .add_service(tonic::service::interceptor::InterceptedService::new(operator, operator::authorise))
        .prepare()
}
