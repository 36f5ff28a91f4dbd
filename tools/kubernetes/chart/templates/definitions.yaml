# Not in crds/, from where Helm would neither upgrade nor remove them. They hold nothing that the
# agents cannot write again.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nics.rdma.freeflow
spec:
  group: rdma.freeflow
  scope: Namespaced
  names: {kind: Nic, plural: nics, singular: nic}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Pod, type: string, jsonPath: .spec.pod}
        - {name: Tenant, type: string, jsonPath: .spec.tenant}
        - {name: Address, type: string, jsonPath: ".spec.addresses[0]"}
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A pod's virtual RDMA NIC. It has the pod's UID as its name.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [pod, node, tenant, addresses]
              properties:
                pod: {type: string}
                node: {type: string}
                tenant: {type: string}
                addresses: {type: array, maxItems: 2, items: {type: string}}
                hostNetwork: {type: boolean}
                labels:
                  type: object
                  x-kubernetes-map-type: atomic
                  additionalProperties: {type: string}
                ports:
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      protocol: {type: string}
                      port: {type: integer, format: int32}
                rate: {type: integer, format: int64, description: In bits a second.}
                ingressRate: {type: integer, format: int64, description: In bits a second.}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: routers.rdma.freeflow
spec:
  group: rdma.freeflow
  scope: Cluster
  names: {kind: Router, plural: routers, singular: router}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Address, type: string, jsonPath: .spec.address}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A node's FreeFlow router. It has the node's name.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [address]
              properties:
                address: {type: string}
                usage: {type: string, format: byte, description: What the tenants with a quota hold there.}
