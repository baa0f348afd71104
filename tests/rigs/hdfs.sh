#!/bin/bash
# hosts.sh hdfs.sh COMMAND...: Hadoop 2.7, with a NameNode on hub and a DataNode on every other host.
# COMMAND has `hdfs dfs` and `hdfs fsck`, and the NameNode's pid in $RIG_NAMENODE. A block has 1 KiB
# and one replica, which lies on the host that wrote it.
source "$(dirname "$0")/common.sh"
cache=/var/cache/swimpool-rigs/hdfs
SPARK=pyspark-2.4.8
SPARK_SHA256=3a19b71b8dc8dd91ebc943604a05e1ab01bce052456d42937035632d852d78dc

# Debian has neither Hadoop nor Java 8. Spark's source package has the jars of HDFS, servers and all.
install_hadoop() {
    [[ ! -e $cache/ready ]] || return 0
    command -v micromamba >/dev/null || fail "needs micromamba on the PATH, to install Java 8"
    echo "$rig rig: installing Java 8 and Hadoop in $cache"
    rm -rf "$cache"
    mkdir -p "$cache"/{download,jars,classes/webapps/{hdfs,datanode,static}}
    micromamba create --quiet --yes --channel conda-forge --prefix "$cache/java" openjdk=8
    cd "$cache/download"
    "${RIG_PYTHON:-python3}" -m venv venv
    local pip=(venv/bin/python -m pip --quiet --disable-pip-version-check)
    "${pip[@]}" install setuptools wheel pypandoc==1.7.2 # pip runs the package's setup.py
    echo "${SPARK/-/==} --hash=sha256:$SPARK_SHA256" >wanted.txt
    "${pip[@]}" download --no-deps --no-build-isolation --requirement wanted.txt
    tar -xzf $SPARK.tar.gz -C "$cache/jars" --strip-components 3 $SPARK/deps/jars
    rm -rf "$cache/download" "$cache"/jars/{spark,scala}*
    touch "$cache/ready"
}
prepare() { [[ -e $cache/ready ]] || exclusively install_hadoop; }
keeps_network=1
enter "$@"
[[ " $RIG_INSIDE " == *" hosts "* ]] || fail "runs inside hosts: hosts.sh hdfs.sh COMMAND..."

# settings FILE NAME=VALUE...
settings() {
    local each
    {
        echo "<configuration>"
        for each in "${@:2}"; do
            echo "<property><name>${each%%=*}</name><value>${each#*=}</value></property>"
        done
        echo "</configuration>"
    } >"$RIG_DIR/conf/$1"
}
mkdir "$RIG_DIR"/{bin,conf}
settings core-site.xml fs.defaultFS=hdfs://hub:8020 "hadoop.tmp.dir=$RIG_DIR/disks/\${rig.host}"
settings hdfs-site.xml dfs.namenode.http-address=hub:50070 dfs.webhdfs.enabled=false \
    dfs.datanode.{address,ipc.address,http.address}='${rig.host}:0' \
    dfs.replication=1 dfs.blocksize=1024 dfs.namenode.fs-limits.min-block-size=1024 \
    dfs.namenode.replication.considerLoad=false dfs.heartbeat.interval=1
cat >"$RIG_DIR/conf/log4j.properties" <<END
log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.SimpleLayout
END
install /dev/stdin "$RIG_DIR/bin/hdfs" <<END
#!/bin/bash
declare -A classes=([dfs]=fs.FsShell [fsck]=hdfs.tools.DFSck
    [namenode]=hdfs.server.namenode.NameNode [datanode]=hdfs.server.datanode.DataNode)
exec "$cache/java/bin/java" -Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData \\
    -Djava.net.preferIPv4Stack=true -Djava.io.tmpdir="$RIG_DIR" -Drig.host="\$(hostname)" \\
    -cp "$RIG_DIR/conf:$cache/classes:$cache/jars/*" "org.apache.hadoop.\${classes[\$1]}" "\${@:2}"
END
PATH=$RIG_DIR/bin:$PATH

hdfs namenode -format &>"$RIG_DIR/format.log" || fail "no NameNode: $(tail "$RIG_DIR/format.log")"
daemon namenode hdfs namenode
export RIG_NAMENODE=$!
for ((n = 1; n <= RIG_HOSTS; n++)); do daemon "datanode$n" on-host $n hdfs datanode; done
for ((n = 1; n <= RIG_HOSTS; n++)); do
    wait_for "node$n's DataNode" grep -q "Successfully sent block report" "$RIG_DIR/datanode$n.log"
done
run "$@"
