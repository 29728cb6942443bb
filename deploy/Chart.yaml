apiVersion: v2
name: apportion
description: The apportion controller and its webhook
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
