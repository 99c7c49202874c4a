# `require_serial`: traceready uses all cores itself, and a fix may depend on a fix in another file.
- id: traceready-check
  name: traceready check
  description: Report what blocks or corrupts graph capture of PyTorch models
  entry: traceready check --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

- id: traceready-fix
  name: traceready fix
  description: Rewrite PyTorch models so that they capture as graphs
  entry: traceready fix --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
