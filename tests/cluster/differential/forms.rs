//! The encodings in which clients ask for objects.

use crate::support::Client;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Form {
    pub name: &'static str,
    pub list_accept: &'static str,
    pub watch_accept: &'static str,
    pub query: &'static str,
}

pub const JSON: Form = Form::new("JSON", "application/json");

/// As controller-runtime asks: custom resources answer it in JSON.
pub const PROTOBUF: Form = Form::new("protobuf", "application/vnd.kubernetes.protobuf, */*");

pub const TABLE: Form = Form::new("Table", "application/json;as=Table;v=v1;g=meta.k8s.io");

pub const FORMS: [Form; 8] = [
    JSON,
    PROTOBUF,
    TABLE,
    Form {
        name: "Table with objects",
        query: "includeObject=Object",
        ..TABLE
    },
    Form {
        name: "Table with cells only",
        query: "includeObject=None",
        ..TABLE
    },
    Form::new(
        "beta Table",
        "application/json;as=Table;v=v1beta1;g=meta.k8s.io",
    ),
    Form {
        name: "metadata in JSON",
        list_accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        watch_accept: "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        query: "",
    },
    Form {
        name: "metadata in protobuf",
        list_accept: "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        watch_accept: "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        query: "",
    },
];

impl Form {
    pub const fn new(name: &'static str, accept: &'static str) -> Self {
        Self {
            name,
            list_accept: accept,
            watch_accept: accept,
            query: "",
        }
    }

    pub fn lister(self, client: &Client) -> Client {
        client.accept(self.list_accept)
    }

    pub fn watcher(self, client: &Client) -> Client {
        client.accept(self.watch_accept)
    }

    pub fn is_table(self) -> bool {
        self.list_accept.contains("as=Table")
    }
}
