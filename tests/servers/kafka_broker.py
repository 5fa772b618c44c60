"""Apache Kafka in KRaft mode, with its data in the current directory, and a client that is not poller's.

PORT serve                       Becomes the broker. With a file `broker.pem` it also has listeners with
                                 TLS and SASL, on the ports in ports.json.
PORT create TOPIC N [KEY=VALUE]  Makes a topic of N partitions.
PORT delete TOPIC                Deletes a topic.
PORT read TOPIC                  Prints each record as the CloudEvents SDK reads it.
PORT count TOPIC                 Prints the number of records.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from cloudevents.core.bindings.kafka import KafkaMessage, from_kafka_event
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka.partitioner import murmur2
from ports import free_ports

PASSWORD = "p@ss/w0rd-of-the-db"
JARS = Path(__file__).resolve().parents[2] / "target/tools/kafka/*"
JAVA = [
    "java",
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-Dorg.slf4j.simpleLogger.logFile=broker.log",
    "-cp",
    str(JARS),
]
SECURITY = "org.apache.kafka.common.security"


def serve(port):
    ports = free_ports("CONTROLLER", "SSL", "SASL_SSL", "SASL_PLAINTEXT")
    is_secure = Path("broker.pem").exists()
    listeners = {"PLAINTEXT": port, **(ports if is_secure else {"CONTROLLER": ports["CONTROLLER"]})}
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@127.0.0.1:{ports['CONTROLLER']}",
        "controller.listener.names": "CONTROLLER",
        "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in listeners.items()),
        "listener.security.protocol.map": ",".join(
            f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in listeners
        ),
        "log.dirs": "data",
        "log.cleaner.dedupe.buffer.size": 2 << 20,
        "offsets.topic.replication.factor": 1,
        # A broker that was killed may come back only when its session has ended.
        "broker.session.timeout.ms": 3000,
        "broker.heartbeat.interval.ms": 500,
    }
    if is_secure:
        settings |= {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": "ca.pem",
            "ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:app;User:CN=client",
        }
        plain = f'{SECURITY}.plain.PlainLoginModule required user_app="{PASSWORD}" user_guest="{PASSWORD}";'
        for listener in ("sasl_ssl", "sasl_plaintext"):
            settings[f"listener.name.{listener}.plain.sasl.jaas.config"] = plain
            for bits in (256, 512):
                name = f"listener.name.{listener}.scram-sha-{bits}.sasl.jaas.config"
                settings[name] = f"{SECURITY}.scram.ScramLoginModule required;"
    Path("broker.properties").write_text(
        "".join(f"{name}={value}\n" for name, value in settings.items())
    )
    if not Path("data").exists():
        users = [
            f"--add-scram=SCRAM-SHA-{bits}=[name=app,password={PASSWORD}]" for bits in (256, 512)
        ]
        storage = [
            "kafka.tools.StorageTool",
            "format",
            "-t",
            "cG9sbGVyLXRlc3RzLTEyMw",
            "-c",
            "broker.properties",
        ]
        subprocess.run([*JAVA, *storage, *users], check=True)
    os.execvp("java", [*JAVA, "kafka.Kafka", "broker.properties"])


def create(port, topic, partitions, *settings):
    configs = dict(setting.split("=") for setting in settings)
    options = {"num_partitions": int(partitions), "replication_factor": 1, "configs": configs}
    KafkaAdminClient(bootstrap_servers=f"127.0.0.1:{port}").create_topics(
        {topic: options}, wait_for_metadata=True
    )


def delete(port, topic):
    KafkaAdminClient(bootstrap_servers=f"127.0.0.1:{port}").delete_topics([topic])


def open_topic(port, topic):
    consumer = KafkaConsumer(bootstrap_servers=f"127.0.0.1:{port}", auto_offset_reset="earliest")
    partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
    consumer.assign(partitions)
    return consumer, consumer.end_offsets(partitions)


def count(port, topic):
    print(sum(open_topic(port, topic)[1].values()))


def read(port, topic):
    consumer, ends = open_topic(port, topic)
    while any(consumer.position(partition) < end for partition, end in ends.items()):
        for records in consumer.poll(timeout_ms=1000).values():
            for record in records:
                if record.key is not None:
                    assert record.partition == (murmur2(record.key) & 0x7FFFFFFF) % len(ends), (
                        "not Java's partition"
                    )
                event = from_kafka_event(
                    KafkaMessage(dict(record.headers), record.key, record.value or b"")
                )
                shown = {
                    "key": record.key and record.key.decode(),
                    "is_tombstone": record.value is None,
                }
                print(
                    json.dumps(
                        {**event.get_attributes(), "data": event.get_data(), **shown}, default=str
                    )
                )


if __name__ == "__main__":
    {"serve": serve, "create": create, "delete": delete, "read": read, "count": count}[sys.argv[2]](
        sys.argv[1], *sys.argv[3:]
    )
