apiVersion: v2
name: gadgets
description: A cluster-wide operator, as a vendor would ship it
version: 1.0.0
