"""The yardstick: a stock grpcio server that only decodes spans' attributes into dictionaries."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


class Decoder(trace_service_pb2_grpc.TraceServiceServicer):
    def Export(self, request, context):
        for source in request.resource_spans:
            for scope in source.scope_spans:
                for span in scope.spans:
                    self.last = {
                        each.key: getattr(value := each.value, value.WhichOneof("value"))
                        for each in span.attributes
                    }
        return trace_service_pb2.ExportTraceServiceResponse()


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Decoder(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    server.wait_for_termination()
