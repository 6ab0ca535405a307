#!/bin/sh
# One scrape. Nothing of the request is used.
if metrics=$(amxgemmctl metrics); then
    printf 'Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n\r\n%s\n' "$metrics"
else
    printf 'Status: 503 Service Unavailable\r\n\r\n'
fi
