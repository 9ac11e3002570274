//! Namespaces: their labels, and whether they are being deleted.

use super::{Related, Subject, build_v1_kind};
use crate::{
    kubernetes::{
        KindEntry,
        decoding::{ApiObject, IgnoredField, Meta, ObjectBody, ObjectHeader, decode, wire},
    },
    model::{Kind, KindInfo, Labels, Requirement, WorkloadKey},
};
use std::sync::Arc;

impl Kind {
    pub const NAMESPACE: Self = Self(&KindInfo {
        requirement: Requirement::Advisory,
        is_cluster_scoped: true,
        ..build_v1_kind("", "Namespace", "namespaces", "ns")
    });
}

pub const ENTRY: KindEntry = (Kind::NAMESPACE, decode::<WireNamespace>);

#[derive(PartialEq)]
pub struct NamespaceMetadata {
    pub labels: Labels,
    pub is_terminating: bool,
}

wire! {
    WireNamespace {
        metadata: Meta<IgnoredField>,
    }
}

impl ApiObject for WireNamespace {
    fn header(&self) -> ObjectHeader<'_> {
        (&self.metadata).into()
    }

    fn into_body(self: Box<Self>) -> ObjectBody {
        let is_terminating = self.metadata.deletion_timestamp.is_some();
        ObjectBody::Related(Arc::new(NamespaceMetadata { labels: self.metadata.labels, is_terminating }))
    }
}

impl Related for NamespaceMetadata {
    fn get_subjects<'a>(&'a self, key: &'a WorkloadKey) -> Vec<Subject<'a>> {
        vec![Subject::Namespace(&key.workload.name)]
    }
}
