import java.io.FileInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.security.KeyStore;
import java.security.Security;
import java.security.cert.CertificateFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/** Joins standard input and output to a TLS 1.3 connection of Java's own: Pipe ADDRESS AUTHORITY. */
class Pipe {
    public static void main(String[] arguments) throws Exception {
        // Java then asks for new keys after every 32 KiB, and takes an end without close_notify for an error.
        Security.setProperty("jdk.tls.keyLimits", "AES/GCM/NoPadding KeyUpdate 2^15");
        System.setProperty("com.sun.net.ssl.requireCloseNotify", "true");
        var roots = KeyStore.getInstance(KeyStore.getDefaultType());
        roots.load(null);
        try (var file = new FileInputStream(arguments[1])) {
            roots.setCertificateEntry("authority", CertificateFactory.getInstance("X.509").generateCertificate(file));
        }
        var trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(roots);
        var context = SSLContext.getInstance("TLSv1.3");
        context.init(null, trust.getTrustManagers(), null);

        var address = arguments[0].split(":");
        try (var socket = context.getSocketFactory().createSocket(address[0], Integer.parseInt(address[1]))) {
            var writer = new Thread(() -> {
                try {
                    System.in.transferTo(socket.getOutputStream());
                } catch (IOException error) {
                    throw new UncheckedIOException(error);
                }
            });
            writer.setDaemon(true);
            writer.start();
            socket.getInputStream().transferTo(System.out);
        }
    }
}
