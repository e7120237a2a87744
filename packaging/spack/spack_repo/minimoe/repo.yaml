repo:
  namespace: minimoe
  api: v2.0
