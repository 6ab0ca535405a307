"""A web service for gunicorn, which answers with its process ID and the output of the model "m"."""

import json
import os

import numpy as np

import amxgemm

client = amxgemm.connect()
model = client.open_model("m")
weight, bias = model["weight"], model["bias"]


def application(_environment, start_response):
    try:
        output = client.matmul(weight, np.ones(weight.k, np.float32), bias=bias).tolist()
    except amxgemm.Error as error:
        output = type(error).__name__
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps([os.getpid(), output]).encode()]
