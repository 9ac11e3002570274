- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
