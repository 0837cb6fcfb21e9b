apiVersion: v2
name: web
description: The same objects as the Template `web` of examples/shop.yaml gives, for the benchmark.
version: 0.1.0
